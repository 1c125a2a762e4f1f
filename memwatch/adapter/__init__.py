"""Everything that memwatch knows of TensorFlow. Each private name has a fallback."""
