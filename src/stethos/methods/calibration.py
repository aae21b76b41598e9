"""Turning signals into a probability, and a score into a decision, given labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from stethos.stats.measures import Array, fold_rows
from stethos.stats.thresholds import best_threshold

_STRENGTHS = (0.03, 0.3, 3.0, 300.0)  # scikit-learn's C
_HEAD_START = 5.0  # the first signal is stretched by this, and so is penalised less


@dataclass(frozen=True)
class Combination:
    """A logistic regression on [rows, signals], in which a NaN counts as the signal's mean."""

    centres: Array
    weights: Array
    intercept: float

    @classmethod
    def fitted(cls, signals: Array, labels: Array, folds: Array) -> Self:
        """With few labels it stays near the first signal. The folds choose how near."""

        def error(strength: float) -> float:
            found = _held_out(signals, labels, folds, lambda x, y, _: cls._at(x, y, strength))
            return float(np.mean((found - labels) ** 2))

        return cls._at(signals, labels, min(_STRENGTHS, key=error))

    @classmethod
    def _at(cls, signals: Array, labels: Array, strength: float) -> Self:
        from sklearn.linear_model import LogisticRegression

        centres = np.ma.masked_invalid(signals).mean(0).filled(0)
        centred = np.nan_to_num(signals - centres)
        spread = centred.std(0)
        scales = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9)
        scales[0] *= _HEAD_START
        fit = LogisticRegression(C=strength, solver="newton-cholesky").fit(centred * scales, labels)
        return cls(centres, fit.coef_[0] * scales, float(fit.intercept_[0]))

    def __call__(self, signals: Array) -> Array:
        return expit(np.nan_to_num(signals - self.centres) @ self.weights + self.intercept)


def cross_validated(signals: Array, labels: Array, folds: Array) -> Array:
    """Each row's probability, from a combination fitted and tuned without its fold."""
    return _held_out(signals, labels, folds, Combination.fitted)


def _held_out(
    signals: Array, labels: Array, folds: Array, fit: Callable[[Array, Array, Array], Combination]
) -> Array:
    found = np.empty(len(labels))
    for rows in fold_rows(folds, len(labels)):
        rest = folds != folds[rows[0]]
        if len(np.unique(labels[rest])) == 2:
            found[rows] = fit(signals[rest], labels[rest], folds[rest])(signals[rows])
        else:
            found[rows] = labels[rest].mean() if rest.any() else 0.5
    return found


def held_out_decisions(scores: Array, positive: Array, folds: Array) -> Array:
    """Each row against the threshold that is best on the other folds."""
    decisions = np.zeros(len(scores), dtype=bool)
    for rows in fold_rows(folds, len(scores)):
        if (rest := folds != folds[rows[0]]).any():
            decisions[rows] = scores[rows] >= best_threshold(scores[rest], positive[rest])
    return decisions
