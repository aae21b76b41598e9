import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import r2_score, roc_auc_score

from stethos.stats import measures
from stethos.stats.significance import held_out_p_value


def grouped_rows(seed, groups=40, size=10):
    """A group's rows share most of their luck. The true AUROC is that of a gap of 1."""
    random = np.random.default_rng(seed)
    group = np.arange(groups).repeat(size)
    labels = (np.arange(groups) % 2 == 0)[group]
    luck = 0.8 * random.normal(size=groups)[group] + 0.6 * random.normal(size=len(group))
    return labels + luck - 0.5, labels, group


def test_values_are_scikit_learns():
    scores, labels, groups = grouped_rows(0)
    tied = scores.round()
    assert measures.auroc(tied, labels, groups).value == pytest.approx(roc_auc_score(labels, tied))
    assert measures.r_squared(tied, scores, groups).value == pytest.approx(r2_score(scores, tied))
    assert measures.auroc(scores, labels | True, groups) is None


def test_folds_with_other_scales_do_not_blur_auroc():
    labels, folds = np.arange(40) % 2 == 0, np.arange(40) // 20
    assert measures.auroc(
        labels + 5.0 * folds, labels, np.arange(40), folds
    ).value == pytest.approx(1)


@pytest.mark.parametrize("right", [0, 70, 199, 200])
def test_independent_rows_get_wilsons_interval(right):
    found = measures.mean(np.arange(200) < right, np.arange(200)).proportion()
    expected = binomtest(right, 200).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-3)


def test_the_variance_is_that_of_resampling_groups():
    scores, labels, groups = grouped_rows(1)
    random, rows = np.random.default_rng(0), np.arange(400).reshape(40, 10)
    draws = (rows[random.integers(40, size=40)].ravel() for _ in range(400))
    spread = np.std([roc_auc_score(labels[draw], scores[draw]) for draw in draws])
    assert measures.auroc(scores, labels, groups).variance ** 0.5 == pytest.approx(spread, rel=0.12)


def test_intervals_hold_the_truth_when_rows_come_in_groups():
    held = []
    for seed in range(400):
        scores, labels, groups = grouped_rows(seed)
        auroc = measures.auroc(scores, labels, groups).proportion()
        accuracy = measures.mean((scores > 0) == labels, groups).proportion()
        held.append(
            [
                auroc.low < norm.cdf(0.5**0.5) < auroc.high,
                accuracy.low < norm.cdf(0.5) < accuracy.high,
            ]
        )
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_a_difference_is_paired():
    scores, labels, groups = grouped_rows(2)
    better, worse = (measures.auroc(scores + gain * labels, labels, groups) for gain in (0.1, 0))
    assert better.estimate().low < worse.value
    assert (better - worse).estimate().low > 0


def test_copies_within_a_group_add_no_evidence():
    scores, labels, groups = grouped_rows(3, size=1)
    columns, folds = (scores[:, None], labels[:, None] * 1.0), groups % 5
    once = held_out_p_value(*columns, groups, folds)
    copied = (array.repeat(20, axis=0) for array in (*columns, groups, folds))
    assert held_out_p_value(*copied) == pytest.approx(once)
    assert held_out_p_value(-columns[0], columns[1], groups, folds) == 1
