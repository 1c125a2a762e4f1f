"""Deriving a patch from a leak's cause, and measuring it."""
