import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from stethos.methods.geometry import cuts
from stethos.methods.geometry.curves import Trace, path
from stethos.methods.geometry.zones import Zone, zones


def traced(states, positive, seed=0):
    random = np.random.default_rng(seed)
    shuffles = np.stack([random.permutation(positive) for _ in range(3)])
    halves = random.random((2, len(positive))) < 0.5
    layers = torch.from_numpy(states).float().unbind(1)
    return Trace.of(layers, positive, shuffles, halves), shuffles, halves


def by_definition(x, positive):
    gap = x[positive].mean(0) - x[~positive].mean(0)
    spread = (np.trace(np.cov(x[positive].T)) + np.trace(np.cov(x[~positive].T))) / 2
    share = PCA(1, svd_solver="full").fit(x).explained_variance_ratio_[0]
    return gap / np.linalg.norm(gap), np.linalg.norm(gap) / spread**0.5, share


@pytest.mark.parametrize(("rows", "width", "offset"), [(40, 300, 0), (300, 90, 100), (30, 2, 0)])
def test_curves_follow_their_definitions(rows, width, offset):
    random = np.random.default_rng(0)
    states, positive = random.normal(size=(rows, 3, width)), np.arange(rows) % 3 == 0
    states[positive, 1:] += 0.5
    trace, shuffles, halves = traced(states + offset, positive)
    expected = [by_definition(states[:, k], positive) for k in range(3)]
    units, separations, shares = zip(*expected, strict=True)
    assert trace.real.directions[0] == pytest.approx(np.stack(units), abs=1e-4)
    assert trace.real.separation[0] == pytest.approx(separations, rel=1e-4)
    assert trace.coherence[0] == pytest.approx(shares, rel=1e-3)
    assert trace.real.velocity[0, 2] == pytest.approx(1 - abs(units[1] @ units[2]), abs=1e-4)
    null = by_definition(states[:, 2], shuffles[1])[1]
    assert trace.shuffled.separation[1, 2] == pytest.approx(null, rel=1e-4)
    one, other = (by_definition(states[h, 2], positive[h]) for h in (halves[1], ~halves[1]))
    assert trace.stability[1, 2] == pytest.approx(one[0] @ other[0], abs=1e-4)
    assert trace.halves.separation[3, 2] == pytest.approx(other[1], rel=1e-4)
    assert trace.coherence[2, 2] == pytest.approx(one[2], rel=1e-3)


def test_a_constant_layer_is_undefined_and_one_state_for_each_class_is_finite():
    states, positive = np.random.default_rng(0).normal(size=(250, 3, 8)), np.arange(250) % 2 == 0
    states[:, 0] = 1000 * states[0, 0]
    states[:, 1] = np.where(positive[:, None], states[0, 1], states[1, 1])
    trace = traced(states, positive)[0]
    assert trace.defined.tolist() == [False, True, True]
    assert trace.real.separation[0, 0] == 0
    assert 100 < trace.real.separation[0, 1] < 1e4
    assert trace.coherence[0, 1] == pytest.approx(1, abs=1e-4)


def test_noise_is_taken_out_of_the_velocity():
    random, positive = np.random.default_rng(0), np.arange(200) % 2 == 0
    states = random.normal(size=(200, 3, 400))
    states[positive, :, :2] += 5 * np.array([[1, 0], [0.8, 0.6], [0.8, 0.6]])
    trace = traced(states, positive)[0]
    assert trace.real.velocity[0, 2] > 0.2
    corrected = [trace.velocity_without_noise(at) for at in (1, 2)]
    assert corrected == pytest.approx([0.2, 0], abs=0.06)
    assert traced(states[..., 2:], positive)[0].velocity_without_noise(2) is None


def test_the_path_of_directions_in_a_plane_keeps_their_distances():
    angles = np.array([0, 0.4, 1.2, 1.25])
    directions = np.pad(np.stack([np.cos(angles), np.sin(angles)], 1), ((0, 0), (2, 3)))
    points, share = path(directions)
    assert share == pytest.approx(1)
    steps = [np.linalg.norm(np.diff(x, axis=0), axis=1) for x in (points, directions)]
    assert steps[0] == pytest.approx(steps[1])


def found(separation, velocity=None, **options):
    curve = np.array(separation, dtype=float)
    velocity = np.ones_like(curve) if velocity is None else np.array(velocity)
    return zones(curve, np.ones_like(curve), velocity, **options)


@pytest.mark.parametrize(
    ("separation", "expected"),
    [
        ([1, 5, 2, 1, 3, 10, 4], [(0, 1, 3), (4, 5, 6)]),  # the valley is the earlier zone's
        ([1, 9.9, 9.7, 10, 4], [(0, 3, 4)]),  # a valley under 3% merges
        ([1, 10, 9.7, 9.9, 4], [(0, 1, 4)]),
        ([1, 2, 1.99, 5, 10], [(0, 4, 4)]),  # under 0.5% is no peak, and then the maximum is
        ([9, 5, 3], [(0, 0, 2)]),
    ],
)
def test_zones_cover_the_layers(separation, expected):
    assert [(zone.start, zone.peak, zone.end) for zone in found(separation)] == expected


def test_the_score():
    separation, coherence = np.array([9, 1, 5, 2, 1, 3, 10, 4.0]), np.arange(8.0)
    zone = zones(separation, coherence, np.ones(8), first=1)[0]
    assert zone.score == pytest.approx(4 / (26 / 7) * (1 + 2 / 4) * (4 / 7) ** 0.5)


def test_each_rule_for_the_handoff():
    separation = [1, 5, 2, 1, 3, 10, 4, 3, 2]
    velocity = [1, 0.01, 0.3, 0.1, 0.2, 0.04, 0.2, 0.03, 0.01]

    def handoffs(**options):
        return [(z.handoff, z.probe, z.settled) for z in found(separation, velocity, **options)]

    assert handoffs() == [
        (5, 5, True),
        (7, 7, True),
    ]  # after the peak, and the first, not the least
    assert handoffs(threshold=0.02) == [(5, 5, False), (8, 8, True)]
    assert handoffs(rule="library") == [(4, 3, False), (8, 8, True)]


def zone(peak, handoff):
    return Zone(0, peak, 0, 1, handoff, handoff, True, None)


@pytest.mark.parametrize("depth", [2, 3, 12, 30])
def test_rivals_have_as_many_sites_and_keep_off_the_readout(depth):
    for handoff in range(2, depth):
        main = zone(handoff - 1, handoff)
        rivals = cuts.rivals(main, [main], depth, None)
        width = 1 if handoff - 1 > 0.85 * depth else min(3, depth - handoff)
        assert rivals["handoff"].sites == range(handoff, handoff + width)
        assert rivals.pop("last").sites == range(depth - width + 1, depth + 1)
        assert all(0 < site < depth for cut in rivals.values() for site in cut.sites)
        other = rivals.pop("other_width", None)
        assert other is None or len(other.sites) != width
        assert {len(cut.sites) for cut in rivals.values()} == {width}
        assert abs(rivals["depth"].probe - handoff) == 1


def test_a_relay_spares_the_deepest_handoff_and_stays_small():
    three = [zone(1, 2), zone(4, 7), zone(7, 8)]
    subsets = cuts.relay(three, 12, None)
    assert len(subsets) == 7
    assert [cut.sites for cut in subsets[0, 1]] == [range(2, 5), range(7, 8)]
    assert len(cuts.relay([zone(k, k + 1) for k in range(1, 30, 3)], 32, None)) == 12
    assert cuts.relay(three[:1], 12, None) == {}
