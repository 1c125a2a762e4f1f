"""Probes read one signal each from the calling process."""
