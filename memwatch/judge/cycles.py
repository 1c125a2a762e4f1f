"""The period of what repeats. Uneven samples can show one that is shorter than their gaps."""

import math
from typing import NamedTuple

import numpy as np

from memwatch.judge.rate import Values, fit_rate
from memwatch.judge.regression import term_cost

_FEWEST_CYCLES = 2.5
_FEWEST_POINTS = 24
_FREQUENCIES = 129


class Cycle(NamedTuple):
    frequency: float
    """The cycles in the whole series."""
    phase: Values
    """How far each point is into its cycle, from 0 to 1. A sawtooth falls at 0."""
    doubt: float
    """How much the frequency can be off before a point is on the other side of that fall."""


def likely_frequencies(x: Values, level: Values, sloped: Values) -> list[float]:
    """Those that are worth a fit. `x` runs from 0 to 1, and only `sloped` still has its trend."""
    later = sloped[x >= 1 / 2]
    # What never comes down does not repeat. Steps that keep coming belong to the trend.
    comes_down = -np.minimum(0, np.diff(later)).sum() > np.ptp(later) / 4
    if len(x) < _FEWEST_POINTS or not comes_down:
        return []
    frequencies = np.arange(_FEWEST_CYCLES, len(x), 1 / 4)
    angles = (2 * np.pi * frequencies[:, None] * x).astype(np.float32)
    waves = np.stack((np.cos(angles), np.sin(angles)))
    # A trend that was fitted without the cycle may have taken up a slow one. Differences keep it.
    moves = np.diff(sloped) - np.diff(x) * (sloped[-1] - sloped[0])
    found: list[float] = []
    for basis, values in ((waves, level - level.mean()), (np.diff(waves), moves)):
        shares = _explained(basis, values)
        best = float(frequencies[shares.argmax()])
        is_new = all(abs(best - other) > 1 / 2 for other in found)
        if is_new and -len(x) * math.log(max(1e-9, 1 - shares.max())) > term_cost(len(x)):
            found.append(best)
    return found


def _explained(waves: Values, y: Values) -> Values:
    """The share of the variance that a sine wave of each frequency explains."""
    squares = np.square(np.einsum("wfn,n->wf", waves, y.astype(waves.dtype))).sum(0)
    power = np.einsum("wfn,wfn->f", waves, waves) / 2
    return np.asarray(squares / np.maximum(power, 1) / (np.square(y).sum() or 1))


def exact_cycle(x: Values, y: Values, frequency: float) -> Cycle:
    """Tries periods so close together that every point falls on the right side of a tooth."""
    y = y - y.mean() - fit_rate(x, y).value * (x - x.mean())
    frequencies = frequency + np.linspace(-1 / 4, 1 / 4, _FREQUENCIES)
    phases = frequencies[:, None] * x % 1
    order = phases.argsort()
    at, folded = np.take_along_axis(phases, order, 1), y[order]
    # A sawtooth that falls after a point is the phase, plus 1 for the points up to that one.
    count, moved = len(x), np.arange(1, len(x) + 1)
    products = (at * folded).sum(1, keepdims=True) + folded.cumsum(1)
    sums = at.sum(1, keepdims=True) + moved
    powers = np.square(at).sum(1, keepdims=True) + 2 * at.cumsum(1) + moved - sums**2 / count
    # An unknown slope beside the sawtooth takes its part of that power.
    along = (x - x.mean())[order]
    sloping = (at * along).sum(1, keepdims=True) + along.cumsum(1)
    powers -= sloping**2 / np.square(along[0]).sum()
    teeth = products**2 / np.maximum(powers, 1e-9) / (np.square(y).sum() or 1)
    waves = _explained(np.stack((np.cos(2 * np.pi * phases), np.sin(2 * np.pi * phases))), y)
    is_sawtooth = teeth.max() > waves.max()
    best = int((teeth.max(1) if is_sawtooth else waves).argmax())
    phase = (phases[best] - at[best, teeth[best].argmax()] - 1e-12) % 1
    # A slightly longer period looks just like a slope, so the middle of all that fit is taken.
    changes = frequencies - frequencies[best]
    fitting = changes[np.ptp(phase + changes[:, None] * x, axis=1) <= 1]
    change = (fitting[0] + fitting[-1]) / 2 if is_sawtooth else 0.0
    doubt = np.abs(fitting - change).max() + 1 / (2 * _FREQUENCIES)
    return Cycle(float(frequencies[best] + change), phase + change * (x - 1 / 2), float(doubt))
