"""Spans of time with their change in memory, and the trace file that shows them."""
