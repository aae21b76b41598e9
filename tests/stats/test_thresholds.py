import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from stethos.stats.calibration import calibrate
from stethos.stats.thresholds import (
    alarms_allowed,
    bounded_threshold,
    cheapest_threshold,
    negatives_needed,
    rate_at_rank,
)


def test_a_five_percent_bound_needs_59_negatives():
    assert (negatives_needed(0.05), negatives_needed(0.01)) == (59, 299)
    assert [alarms_allowed(n, 0.05) for n in (30, 58, 59, 92, 93)] == [-1, -1, 0, 0, 1]
    with pytest.raises(ValueError, match="59"):
        bounded_threshold(np.arange(30.0), 0.05)


@pytest.mark.parametrize(("negatives", "rate"), [(59, 0.05), (200, 0.05), (1000, 0.01), (40, 0.2)])
@pytest.mark.parametrize("law", [stats.norm(), stats.t(2), stats.poisson(3)])
def test_the_true_rate_exceeds_the_target_in_five_percent_of_fits_at_most(negatives, rate, law):
    samples = law.rvs((2000, negatives), random_state=0).astype(float)
    true_rates = law.sf([bounded_threshold(sample, rate) for sample in samples])
    # At 59 negatives the share is 4.85%, so the simulation's own error is allowed for.
    assert (true_rates > rate).sum() <= stats.binom.ppf(0.99, len(samples), 0.05)
    allowed = alarms_allowed(negatives, rate)
    assert stats.beta.sf(rate, allowed + 1, negatives - allowed) <= 0.05
    assert stats.beta.sf(rate, allowed + 2, negatives - allowed - 1) > 0.05


def test_the_threshold_is_not_needlessly_high_and_its_rate_is_estimated_fairly():
    samples = np.random.default_rng(0).normal(size=(2000, 200))
    true_rates = stats.norm.sf([bounded_threshold(sample, 0.05) for sample in samples])
    expected = rate_at_rank(alarms_allowed(200, 0.05), 200)
    assert true_rates.mean() == pytest.approx(expected.value, rel=0.05)
    inside = (expected.low < true_rates) & (true_rates < expected.high)
    assert inside.mean() == pytest.approx(0.95, abs=0.02)
    assert (stats.norm.sf(np.quantile(samples, 0.95, axis=1)) > 0.05).mean() > 0.4


def two_normals(rows, share):
    """Their log likelihood ratio is 2 x score - 2."""
    random = np.random.default_rng(0)
    positive = random.random(rows) < share
    return random.normal(size=rows) + 2 * positive, positive


@pytest.mark.parametrize("ratio", [0.1, 1, 10])
def test_the_cheapest_threshold_is_bayes(ratio):
    scores, positive = two_normals(100_000, 0.3)
    found = cheapest_threshold(scores, positive, ratio, 1)
    assert found == pytest.approx(1 + np.log(ratio) / 2, abs=0.12)


def test_probabilities_are_right_at_another_base_rate():
    calibration, scores = calibrate(*two_normals(20_000, 0.3)), np.linspace(-1, 4, 6)
    expected = expit(2 * scores - 2 + np.log(0.01 / 0.99))
    assert calibration.probabilities(scores, 0.01) == pytest.approx(expected, rel=0.15)


def test_separable_or_constant_scores_are_never_certain():
    positive = np.arange(40) >= 20
    assert calibrate(positive * 9.0, positive).probabilities(np.array([9.0]), 0.5) < 0.96
    assert calibrate(np.ones(40), positive).probabilities(np.ones(1), 0.2) == pytest.approx(0.2)
