"""The optimizers of optax."""
