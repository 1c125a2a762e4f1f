"""TensorFlow, and models that run on it. Each use of a private name has a fallback."""
