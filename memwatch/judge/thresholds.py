"""The numbers that several parts of the judge share. Each of the others is beside its use."""

KIB, MIB = 1 << 10, 1 << 20

ORDINARY_GAIN = 256 * KIB
"""A smaller one-time gain is ordinary warm-up, and is called clean."""

LARGE_GAIN = 32 * MIB
"""RSS moves by 10 to 15 MB on code that does not leak. Twice that is never passed in silence."""

LEAST_ALLOWANCE = 2 * MIB
"""Small caches take this much, so a job may gain it however little of its tolerance applies."""

LEAST_CAP_SHARE = 0.02
"""A container with a smaller share of the growth is not worth naming."""

WARM_UP_ITERATIONS = 30
"""Fewer calls are usually a warm-up or a check, and cannot show a leak of a few KiB each."""

AMPLE_LEVEL_ITERATIONS = 60
"""The default budget stretches until a level step has run this often."""

FEW_ITERATIONS = 100
"""With fewer iterations, the detection limit that a longer run could reach is only a guess."""

BRIEF_PHASE_SHARE = 0.2
"""A phase this much shorter than the longest decides the verdict only if it leaks or is large."""

REMEDY_EPOCHS = 16
"""A remedy's run has enough samples for a fit."""

SAME_RATE = 1.5
"""Rates within this factor of each other belong to one stretch, and can have one cause."""
