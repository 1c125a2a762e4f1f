"""Leak checks inside a test suite or a notebook."""
