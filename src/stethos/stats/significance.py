"""Whether a finding is more than chance, allowing for the choices that led to it."""

import numpy as np
from scipy.special import stdtr, stdtrit

from stethos.stats.measures import Array, Measure, by_group, fold_rows, share_below


def held_out_p_value(scores: Array, targets: Array, groups: Array, folds: Array) -> float:
    """A rank test of `scores` against `targets`, both [rows, columns], with groups as its units.

    Whatever was chosen inside the training part, such as the best of many layers, is allowed for:
    on noise no choice helps on the rows held out. But two folds each train on the other, so their
    luck is shared, and that doubles the variance. The p-value is doubled too, for what selection
    may add to that.
    """
    total = variance = 0.0
    for rows in fold_rows(folds, len(scores)):
        ranks = [
            np.stack([share_below(column, column) - 0.5 for column in array[rows].T])
            for array in (scores, targets)
        ]
        sums = by_group((ranks[0] * ranks[1]).sum(0), groups[rows])
        if len(sums) > 1:
            total += sums.sum()
            variance += sums @ sums * len(sums) / (len(sums) - 1)
    if total <= 0:
        return 1.0
    freedom = len(np.unique(groups)) - 1
    return float(2 * stdtr(freedom, -total / np.sqrt(2 * variance)))


def lower_bound(measure: Measure, tests: int) -> float:
    """The low end of a 95% interval that is widened for so many tests (Bonferroni)."""
    freedom = max(len(measure.influence) - 1, 1)
    return measure.value - float(stdtrit(freedom, 1 - 0.025 / tests)) * measure.variance**0.5
