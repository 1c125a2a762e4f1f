"""Choosing the few shifts and bends that describe a series, under noise that may be correlated.

Terms are added, moved and dropped for as long as that lowers the Bayesian information criterion.
Nothing here calls BLAS, which would map 32 MiB and wake its threads in a job that hosts the judge.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memwatch.judge.rate import Values

_CORRELATIONS = np.array([0, 0.5, 0.8, 0.95])
"""Between neighbouring samples. Each model is tried with all of them."""
_MOST_TERMS, _MOST_ROUNDS = 8, 2


def term_cost(points: int) -> float:
    """A term has a size and a place. A place is searched for, so it counts twice."""
    return 3 * math.log(points)


class Axis:
    """The terms along one coordinate: a shift at each point, and then a bend at each point."""

    def __init__(self, positions: Values) -> None:
        self._order = np.argsort(positions, kind="stable")
        self._sorted = positions[self._order]
        shifts = np.argsort(self._order) >= np.arange(len(positions))[:, None]
        self.columns: Values = np.concatenate(
            (shifts, shifts * (positions - self._sorted[:, None]))
        )
        squares = np.square(self.columns)
        whole, rho = squares.sum(1), _CORRELATIONS[:, None]
        inner = whole - squares[:, 0] - squares[:, -1]
        lagged = np.einsum("cn,cn->c", self.columns[:, 1:], self.columns[:, :-1])
        self.powers = whole - 2 * rho * lagged + rho**2 * inner
        """The sum of squares of each column once it is whitened."""

    def products(self, rows: Values) -> Values:
        """The product of each row with each column, in linear time."""
        backwards, at = rows[..., self._order[::-1]], self._sorted[::-1]
        sums = backwards.cumsum(-1)
        bends = (backwards * at).cumsum(-1) - at * sums
        return np.concatenate((sums[..., ::-1], bends[..., ::-1]), axis=-1)


class Model(NamedTuple):
    score: float
    """Lower is better."""
    terms: tuple[int, ...]
    """Indexes into the columns of all the axes."""
    correlation: int


class Regression:
    def __init__(
        self, y: Values, fixed: Values, axes: Sequence[Axis], costs: Values, least_noise: float
    ) -> None:
        """Every model has the `fixed` columns. A term whose cost is infinite is never chosen."""
        self._y, self._fixed, self._axes, self._costs = y - y[0], fixed, axes, costs
        self._least_noise = least_noise
        self._columns = np.concatenate([axis.columns for axis in axes])
        self._powers = np.concatenate([axis.powers for axis in axes], axis=-1)

    def best(self, terms: tuple[int, ...]) -> Model:
        """The search starts from these terms."""
        model, larger = self._with_one_more(terms)
        for _ in range(_MOST_ROUNDS):
            before = model
            while len(model.terms) < _MOST_TERMS:
                if larger.score >= model.score and model.correlation:
                    larger = self._with_two_more(model.terms)
                if larger.score >= model.score:
                    break
                model, larger = self._with_one_more(larger.terms)
            for term in model.terms:
                model = min(model, *self._with_one_more(tuple(t for t in model.terms if t != term)))
            if sorted(model.terms) == sorted(before.terms):
                break
            larger = self._with_one_more(model.terms)[1]
        return model

    def parts(self, model: Model) -> Values:
        """What each fixed column and each term adds to the series."""
        rows = self._rows(model.terms)
        triangle = _orthogonalise(_whitened(rows)[model.correlation, None])[0]
        sizes = np.zeros(len(rows) - 1)
        for row in reversed(range(len(sizes))):
            rest = triangle[row, -1] - (triangle[row, :-1] * sizes).sum()
            sizes[row] = rest / triangle[row, row] if triangle[row, row] else 0
        return sizes[:, None] * rows[:-1]

    def _rows(self, terms: tuple[int, ...]) -> Values:
        return np.concatenate((self._fixed, self._columns[list(terms)], [self._y]))

    def _with_two_more(self, terms: tuple[int, ...]) -> Model:
        """A ramp needs both its bends. With one, correlated noise is the better explanation."""
        model = self._with_one_more(terms, correlations=1)[1]
        best, count = model.terms[-1], len(self._y)
        # The best single term for a ramp is a shift in its middle, so a bend there is tried too.
        for term in (best, best + count) if best < count else (best,):
            for _ in range(3):
                if self._costs[term] < np.inf:
                    pair = self._with_one_more((*terms, term))[1]
                    model, term = min(model, pair), pair.terms[-1]
        return model

    def _with_one_more(
        self, terms: tuple[int, ...], correlations: int = len(_CORRELATIONS)
    ) -> tuple[Model, Model]:
        """The model with these terms, and the best one that has another term beside them."""
        rows = _whitened(self._rows(terms))
        _orthogonalise(rows)
        left = np.square(rows[:, -1]).sum(-1, keepdims=True)
        rows[..., 0] *= np.sqrt(1 - _CORRELATIONS**2)[:, None]
        rows[..., :-1] -= _CORRELATIONS[:, None, None] * rows[..., 1:]
        products = np.square(np.concatenate([a.products(rows) for a in self._axes], axis=-1))
        new = self._powers - products[:, :-1].sum(1)
        gains = products[:, -1] / np.where(new > 1e-9 * self._powers, new, np.inf)
        cost = self._costs[list(terms)].sum()
        now = self._scores(left, cost, len(terms))
        then = self._scores(np.maximum(0, left - gains), cost + self._costs, len(terms) + 1)
        correlation, term = divmod(int(then[:correlations].argmin()), then.shape[1])
        return (
            Model(float(now.min()), terms, int(now.argmin())),
            Model(float(then[correlation, term]), (*terms, term), correlation),
        )

    def _scores(self, squares: Values, cost: Values | float, terms: int) -> Values:
        count = len(self._y)
        fit = count * np.log(squares / count + self._least_noise**2)
        # A model with almost as many terms as points fits anything, so its terms cost more.
        crowding = count / max(1e-9, count - len(self._fixed) - terms - 1)
        return np.asarray(fit - np.log(1 - _CORRELATIONS**2)[:, None] + cost * crowding)


def _whitened(rows: Values) -> Values:
    """For each correlation, the rows without what each point predicts of the next."""
    whitened = np.repeat(rows[None], len(_CORRELATIONS), axis=0)
    whitened[..., 1:] -= _CORRELATIONS[:, None, None] * rows[:, :-1]
    whitened[..., 0] *= np.sqrt(1 - _CORRELATIONS**2)[:, None]
    return whitened


def _orthogonalise(rows: Values) -> Values:
    """Gram-Schmidt, in place. The last row becomes the residual. Returns the triangular factor."""
    triangle = np.zeros((len(rows), rows.shape[1], rows.shape[1]))
    for index in range(rows.shape[1] - 1):
        row = rows[:, index, None]
        products = np.einsum("ckn,cn->ck", rows[:, index:], row[:, 0])
        length = np.sqrt(np.where(products[:, :1] > 1e-16, products[:, :1], np.inf))
        triangle[:, index, index:] = products = products / length
        row /= length[..., None]
        rows[:, index + 1 :] -= products[:, 1:, None] * row
    return triangle
