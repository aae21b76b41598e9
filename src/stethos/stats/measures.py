"""Scores whose uncertainty allows for groups.

A measure carries each group's influence on it. That gives the variance that resampling the groups
would, without resampling, and the difference of two measures is paired by itself.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from stethos.stats.estimate import Estimate

Array = NDArray[Any]


@dataclass(frozen=True)
class Measure:
    value: float
    influence: Array  # of each group, in the order of their numbers

    def __sub__(self, other: "Measure") -> "Measure":
        return Measure(self.value - other.value, self.influence - other.influence)

    @property
    def variance(self) -> float:
        groups = len(self.influence)
        return float(self.influence @ self.influence) * groups / max(groups - 1, 1)

    @property
    def _quantile(self) -> float:
        return float(stdtrit(max(len(self.influence) - 1, 1), 0.975))

    def estimate(self, least: float = -np.inf, most: float = np.inf) -> Estimate:
        reach = self._quantile * self.variance**0.5
        low, high = max(self.value - reach, least), min(self.value + reach, most)
        return Estimate(value=self.value, low=low, high=high)

    def proportion(self) -> Estimate:
        """Wilson's interval, which stays honest near 0 and 1, at the groups' effective size."""
        share = min(max(self.value, 0.0), 1.0)
        varies = self.variance > 1e-18 and 0 < share < 1
        size = share * (1 - share) / self.variance if varies else len(self.influence)
        pull = self._quantile**2 / size
        centre = (share + pull / 2) / (1 + pull)
        reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
        low, high = max(centre - reach, 0), min(centre + reach, 1)
        return Estimate(value=share, low=min(low, share), high=max(high, share))


def by_group(values: Array, groups: Array) -> Array:
    """The sum over each group that has rows."""
    return np.bincount(groups, values)[np.bincount(groups) > 0]


def mean(values: Array, groups: Array) -> Measure:
    value = float(np.mean(values, dtype=np.float64))
    return Measure(value, by_group((values - value) / len(values), groups))


def r_squared(predicted: Array, actual: Array, groups: Array) -> Measure | None:
    errors, spread = (predicted - actual) ** 2, (actual - actual.mean()) ** 2
    if not spread.sum():
        return None
    ratio = errors.sum() / spread.sum()
    return Measure(float(1 - ratio), by_group((ratio * spread - errors) / spread.sum(), groups))


def auroc(
    scores: Array, positive: Array, groups: Array, folds: Array | None = None
) -> Measure | None:
    """With folds, rows are ranked only against those that the same probe scored."""
    placements, weights = np.zeros(len(scores)), np.zeros(len(scores))
    for rows in fold_rows(folds, len(scores)):
        above, below = rows[positive[rows]], rows[~positive[rows]]
        if len(above) and len(below):
            placements[above] = share_below(scores[above], scores[below])
            placements[below] = 1 - share_below(scores[below], scores[above])
            weights[above], weights[below] = len(below) / len(rows), len(above) / len(rows)
    if not weights.any():
        return None
    weights /= weights[positive].sum()
    value = float(weights[positive] @ placements[positive])
    return Measure(value, by_group(weights * (placements - value), groups))


def average(measures: list[Measure]) -> Measure:
    values, influences = zip(*((m.value, m.influence) for m in measures), strict=True)
    return Measure(float(np.mean(values)), np.mean(influences, axis=0))


def share_below(values: Array, others: Array) -> Array:
    """For each value, the share of the others that it exceeds, with ties counted as half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (
        2 * len(others)
    )


def fold_rows(folds: Array | None, rows: int) -> list[Array]:
    if folds is None:
        return [np.arange(rows)]
    return [np.flatnonzero(folds == fold) for fold in np.flatnonzero(np.bincount(folds))]
