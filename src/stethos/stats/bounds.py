"""Bounds that hold for several measures at once."""

from scipy.special import stdtrit

from stethos.stats.measures import Measure


def lower_bound(measure: Measure, tests: int) -> float:
    """The low end of a 95% interval that is widened for so many tests (Bonferroni)."""
    freedom = max(len(measure.influence) - 1, 1)
    return measure.value - float(stdtrit(freedom, 1 - 0.025 / tests)) * measure.variance**0.5
