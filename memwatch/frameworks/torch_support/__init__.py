"""PyTorch, on its own and under Keras."""
