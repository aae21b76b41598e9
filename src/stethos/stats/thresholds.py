"""Thresholds on a score. A score raises an alarm when it is above the threshold."""

import math

import numpy as np
from scipy.special import bdtr, betaincinv

from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array

RISK = 0.05  # that a bound which is promised does not hold


def negatives_needed(rate: float) -> int:
    """The fewest with which the highest of them bounds the false-alarm rate."""
    return math.ceil(math.log(RISK) / math.log1p(-rate))


def alarms_allowed(negatives: int, rate: float) -> int:
    """The most false alarms among so many that still show the true rate to be within `rate`.

    It is -1 where even none would not show it.
    """
    return int((bdtr(np.arange(negatives), negatives, rate) <= RISK).sum()) - 1


def bounded_threshold(negatives: Array, rate: float) -> float:
    """The lowest of these scores that bounds the rate, whatever their distribution.

    They must be independent, and have had no part in making the score.
    """
    allowed = alarms_allowed(len(negatives), rate)
    if allowed < 0:
        raise ValueError(f"{negatives_needed(rate)} negatives are needed, not {len(negatives)}")
    # Any higher threshold keeps the bound. This one does not sit on a score, where rounding in
    # another batch would decide the alarm.
    return float(np.sort(negatives)[-1 - allowed] + 0.01 * negatives.std() + 1e-4)


def rate_at_rank(alarms: int, negatives: int) -> Estimate:
    """The true rate of a threshold that was put where it leaves so many alarms.

    The share seen among those negatives is too low: it is 0 at the highest of them.
    """
    low, high = betaincinv(alarms + 1, negatives - alarms, [0.025, 0.975])
    return Estimate(value=(alarms + 1) / (negatives + 1), low=low, high=high)


def cheapest_threshold(scores: Array, positive: Array, false_alarm: float, miss: float) -> float:
    """The least `false_alarm` x false-alarm rate + `miss` x miss rate, midway between scores."""
    cuts, costs = _costs(scores, positive, false_alarm, miss)
    return float(cuts[costs.argmin()])


def best_threshold(scores: Array, positive: Array) -> float:
    """The best balanced accuracy, among thresholds that have a score on each side."""
    cuts, costs = _costs(scores, positive, 1, 1)
    return float(cuts[1:-1][costs[1:-1].argmin()] if len(cuts) > 2 else scores[0])


def _costs(scores: Array, positive: Array, false_alarm: float, miss: float) -> tuple[Array, Array]:
    """Cuts below, between and above the scores, and what each costs more than the lowest."""
    levels, places = np.unique(scores.astype(np.float64), return_inverse=True)
    cuts = np.concatenate([levels[:1] - 1, (levels[1:] + levels[:-1]) / 2, levels[-1:] + 1])
    ones, zeros = max(positive.sum(), 1), max((~positive).sum(), 1)
    steps = np.bincount(places, np.where(positive, miss / ones, -false_alarm / zeros))
    return cuts, np.append(0, steps.cumsum())
