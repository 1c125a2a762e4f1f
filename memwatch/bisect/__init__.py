"""Searching releases or commits for the one that brought a leak, and the one that fixes it."""
