import numpy as np
import pytest

from stethos.stats.separation import family_p_values, rank_p_value, ratio, separation


def test_the_variance_is_the_jackknifes():
    random = np.random.default_rng(0)
    groups, positive = np.arange(600) // 4, np.arange(600) % 2 == 0
    states = (
        random.normal(size=(600, 5)) + positive[:, None] * random.normal(1, 1, (150, 5))[groups]
    )

    def retained(rows):
        scores = (
            separation(x[rows], positive[rows], groups[rows]) for x in (states[:, :2], states)
        )
        return ratio(*scores)

    left_out = [retained(groups != group).value for group in range(150)]
    assert retained(groups >= 0).variance == pytest.approx(149 * np.var(left_out), rel=0.05)


def test_the_best_of_many_noisy_columns_is_no_finding():
    random, scales = np.random.default_rng(0), np.geomspace(0.01, 100, 30)
    draws = random.normal(size=(600, 200, 30)) * scales
    claims = np.mean([family_p_values(d[0], d[1:]).min() <= 0.05 for d in draws])
    assert 0.025 < claims < 0.075
    planted = family_p_values(draws[0, 0] + 9 * scales * (np.arange(30) == 0), draws[0, 1:])
    assert planted[0] == 1 / 200  # though its column has the smallest scale


def test_ten_controls_cannot_give_a_small_p_value():
    assert rank_p_value(1, np.zeros(10)) == 1 / 11
    assert rank_p_value(0, np.zeros(10)) == 1
