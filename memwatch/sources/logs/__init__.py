"""Allocation logs and memory curves that other tools wrote. Everything here streams."""
