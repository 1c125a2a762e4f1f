"""Soaking: one long run of a model under a plan, with its speed beside its verdict."""
