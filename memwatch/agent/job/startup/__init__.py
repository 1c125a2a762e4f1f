"""The folder that a watched job has on its PYTHONPATH."""
