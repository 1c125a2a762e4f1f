"""The measuring loop, and what decides how long it runs."""
