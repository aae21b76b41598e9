"""How far apart two classes lie, with its uncertainty and its permutation test."""

import numpy as np

from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure, by_group


def separation(states: Array, positive: Array, groups: Array) -> Measure:
    """The distance between the classes' means, over the root of their mean total variance."""
    states = states.astype(np.float64)
    means = np.stack([states[~positive].mean(0), states[positive].mean(0)])
    classes = positive.astype(np.int64)
    sizes, residuals = np.bincount(classes), states - means[classes]
    squares = np.einsum("nw,nw->n", residuals, residuals)
    totals = np.bincount(classes, squares)
    gap, spread = means[1] - means[0], (totals / (sizes - 1)).mean()
    if not (gap.any() and spread):
        return Measure(0.0, by_group(np.zeros(len(states)), groups))
    on_gap = (2 * classes - 1) * (residuals @ gap) / (sizes[classes] * (gap @ gap))
    on_spread = (squares - (totals / sizes)[classes]) / (4 * spread * (sizes - 1)[classes])
    value = float(np.sqrt(gap @ gap / spread))
    return Measure(value, by_group(value * (on_gap - on_spread), groups))


def ratio(part: Measure, whole: Measure) -> Measure:
    share = part.value / whole.value
    return Measure(share, (part.influence - share * whole.influence) / whole.value)


def family_p_values(observed: Array, null: Array) -> Array:
    """A p-value for each column that allows for having tried them all (Westfall and Young).

    `null` is [permutations, columns]. Each column is put on its own scale first.
    """
    pooled = np.vstack([observed, null]).astype(np.float64)
    scores = (pooled - pooled.mean(0)) / pooled.std(0).clip(1e-12)
    # A permutation that repeats the labels differs from them by rounding alone, and is a tie.
    return (scores.max(1)[:, None] >= scores[0] - 1e-3).mean(0)


def rank_p_value(observed: float, controls: Array) -> float:
    """How often a control is as large, counting the observation among them."""
    return float((1 + np.sum(controls >= observed)) / (1 + len(controls)))


def band(draws: Array) -> Estimate:
    """The median of the draws, and the range of their middle 95%."""
    low, value, high = np.quantile(draws, [0.025, 0.5, 0.975]).tolist()
    return Estimate(value=value, low=low, high=high)
