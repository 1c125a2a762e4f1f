"""JAX, on its own and under Keras."""
