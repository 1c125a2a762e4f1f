"""Spans of time, each with its change in memory."""
