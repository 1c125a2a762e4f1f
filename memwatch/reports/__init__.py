"""Reports. Each is made from saved results alone, and never imports TensorFlow."""
