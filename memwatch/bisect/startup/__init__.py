"""The folder that a measured version has on its PYTHONPATH."""
