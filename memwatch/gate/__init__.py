"""Comparing runs with a baseline, and joining shards. Works on saved results alone."""
