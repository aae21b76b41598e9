"""Theorem 1 of Davari et al. and its corollaries, the profile, the null and the rows' shares."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stethos
from stethos.methods.similarity import participation_ratio, sensitivity, translation_limit
from stethos.methods.similarity.layers import as_layers, one_layer
from stethos.methods.similarity.null import best_pair_test, shuffled_maps
from stethos.methods.similarity.profile import changes
from stethos.methods.similarity.shares import Shares

FAR = 1e8


@st.composite
def clouds(draw, fewest=6):
    """Rows that are neither centred nor round, and a source of more numbers."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, width = draw(st.integers(fewest, fewest + 60)), draw(st.integers(2, 30))
    x = random.normal(size=(rows, width)) * random.uniform(0.2, 3, width)
    return x + draw(st.floats(-50, 50)), random


def biased(x, y):
    return stethos.similarity(x, y, "cka_biased")


@given(clouds(), st.floats(0.01, 0.99))
def test_theorem_1(cloud, share):
    x, random = cloud
    subset = x[:, 0] < np.quantile(x[:, 0], share)
    moved = x + FAR * np.outer(subset, random.normal(size=x.shape[1]))
    assert biased(x, moved) == pytest.approx(translation_limit(x, subset), abs=1e-5)


@given(clouds(fewest=300))
def test_one_outlier_is_enough(cloud):
    x, random = cloud
    moved, norms = x.copy(), ((x - x.mean(0)) ** 2).sum(1)
    moved[0] += FAR * random.normal(size=x.shape[1])
    limit = norms[0] / norms.mean() * participation_ratio(x) ** 0.5 / (len(x) - 1)
    assert biased(x, moved) == pytest.approx(limit, abs=1e-6)
    assert limit < 0.1


@given(clouds(fewest=100))
def test_a_move_that_keeps_every_margin_lowers_cka(cloud):
    x, random = cloud
    normal, direction = random.normal(size=(2, x.shape[1]))
    direction -= normal * (direction @ normal) / (normal @ normal)
    side = x @ normal > np.median(x @ normal)
    moved = x + 1e6 * np.outer(side, direction / np.linalg.norm(direction))
    assert np.allclose(moved @ normal, x @ normal, atol=1e-6)
    assert biased(x, moved) == pytest.approx(translation_limit(x, side), abs=1e-3)
    assert biased(x, moved) < 0.85


def test_the_profile_shows_each_measure_its_own_blind_spots():
    x = np.random.default_rng(0).normal(size=(200, 32)) + 1

    def mean_gap(a, b):
        return abs(a - b).mean()

    found = sensitivity(x, ["cka_biased", "pwcca", mean_gap])
    for name in ("translation", "outlier", "margin"):
        assert found[name].scores["cka_biased"][-1] == pytest.approx(found[name].limit, abs=2e-3)
    for name in ("rotation", "scaling"):
        assert np.allclose(found[name].scores["cka_biased"], 1)
        assert min(found[name].scores["mean_gap"]) > 0.05
    assert np.allclose(found["invertible"].scores["pwcca"], 1)
    assert found["invertible"].scores["cka_biased"][-1] < 0.5
    kept, packed = (found[name].scores["cka_biased"] for name in ("compression", "superposition"))
    assert kept == sorted(kept)
    assert (kept[-1], packed[0]) == pytest.approx((1, 1))
    assert packed[-1] < 0.3


def test_the_profile_keeps_the_logits_of_the_given_classes():
    x, labels = np.random.default_rng(0).normal(size=(90, 8)), np.arange(90) % 3
    move = next(c for c in changes(one_layer(x, "x"), labels, 0) if c.name == "margin")
    shift = move.changed(100).numpy() - x
    normals = np.stack([x[labels == k].mean(0) - x.mean(0) for k in range(3)])
    assert abs(shift @ normals.T).max() < 1e-9 < abs(shift[labels == 0]).max(1).min()


def test_a_shuffled_map_is_the_map_of_shuffled_rows():
    random = np.random.default_rng(0)
    xs, ys = random.normal(size=(70, 3, 9)), random.normal(size=(70, 2, 5))
    orders = [random.permutation(70) for _ in range(3)]
    found = shuffled_maps(as_layers(xs, "x"), as_layers(ys, "y"), orders)
    assert np.allclose(found, [stethos.similarity_map(xs, ys[order]) for order in orders])


def test_the_best_of_many_noisy_layers_is_no_finding():
    random = np.random.default_rng(0)
    sides = ([as_layers(a, "x") for a in random.normal(size=(2, 20, 6, 8))] for _ in range(200))
    p_values = np.array([best_pair_test(*pair, 19, random)[2] for pair in sides])
    assert np.mean(p_values <= 0.05) <= 0.08  # 5%, give or take 200 tries
    assert 0.4 < p_values.mean() < 0.65


@pytest.mark.parametrize("width", [5, 300], ids=["features", "kernel"])
def test_an_interval_holds_its_estimate_and_mostly_the_truth(width):
    random = np.random.default_rng(0)
    maps = random.normal(size=(2, 3, width))

    def draw(rows):
        shared = random.normal(size=(rows, 3))
        return [shared @ m + 0.3 * width**0.5 * random.normal(size=(rows, width)) for m in maps]

    truth, covered = stethos.similarity(*draw(20_000)), 0
    for _ in range(200):
        x, y = draw(120)
        found = (
            Shares().estimate(one_layer(x, "x"), one_layer(y, "y"), np.arange(120))[0].estimate()
        )
        assert found.value == pytest.approx(stethos.similarity(x, y), abs=1e-9)
        covered += found.low <= truth <= found.high
        assert found.high - found.low < 0.3
    assert covered >= 181  # 95%, less three standard errors


@pytest.mark.parametrize("width", [6, 300])
@pytest.mark.parametrize(("rows", "distance"), [(0, 0), (1, 1e4), (6, 3), (40, 30)])
def test_the_planted_rows_are_the_dominant_ones(width, rows, distance):
    x = np.random.default_rng(0).normal(size=(200, width)).astype(np.float32)
    x[:rows] += distance
    assert sorted(Shares().dominant([one_layer(x, "x")])) == list(range(rows))
