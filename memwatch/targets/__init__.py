"""Scenarios, and the targets that name them."""
