"""multiprocessing, and the pools that are built on it."""
