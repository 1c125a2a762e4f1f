"""Watching a job that drives its own loop, from inside its process."""
