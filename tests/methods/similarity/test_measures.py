"""Each measure against its textbook form, and on the inputs that other tools get wrong."""

import numpy as np
import pytest
import torch
from scipy import linalg, spatial, stats
from sklearn.neighbors import NearestNeighbors

import stethos
from stethos import InputError
from stethos.methods.similarity import linear, participation_ratio, sparsity, stability
from stethos.methods.similarity.layers import one_layer
from stethos.methods.similarity.measures import measure_named


def pair(rows=80, widths=(12, 20), seed=0):
    random = np.random.default_rng(seed)
    shared = random.normal(size=(rows, 5))
    return [shared @ random.normal(size=(5, w)) + random.normal(size=(rows, w)) for w in widths]


def biased_hsic(k, m):
    h = np.eye(len(k)) - 1 / len(k)
    return np.trace(k @ h @ m @ h)


def unbiased_hsic(k, m):
    """Song et al. 2012, equation 5."""
    n, k, m = len(k), k - np.diag(np.diag(k)), m - np.diag(np.diag(m))
    return np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)


def dot(x):
    return x @ x.T


def gaussian(x):
    distances = spatial.distance.cdist(x, x, "sqeuclidean")
    return np.exp(-distances / (2 * np.median(distances)))


def cka(kernel, hsic):
    def score(x, y):
        k, m = kernel(x), kernel(y)
        return hsic(k, m) / np.sqrt(hsic(k, k) * hsic(m, m))

    return score


def procrustes(x, y):
    width = max(x.shape[1], y.shape[1])
    padded = (np.pad(a, [(0, 0), (0, width - a.shape[1])]) for a in (x, y))
    return np.sqrt(1 - spatial.procrustes(*padded)[2])


def svcca(x, y):
    def leading(a):
        u, s, _ = np.linalg.svd(a - a.mean(0), full_matrices=False)
        return u[:, : np.searchsorted(np.cumsum(s**2) / np.sum(s**2), 0.99) + 1]

    return np.cos(linalg.subspace_angles(leading(x), leading(y))).mean()


def pwcca(x, y):
    x, y = x - x.mean(0), y - y.mean(0)
    values, vectors = linalg.eigh(x.T @ y @ np.linalg.pinv(y) @ x, x.T @ x)
    kept = slice(-min(x.shape[1], y.shape[1]), None)
    return np.average(np.sqrt(values[kept]), weights=abs((x @ vectors[:, kept]).T @ x).sum(1))


def mutual_knn(x, y):
    near = (NearestNeighbors(metric="cosine").fit(a).kneighbors(None, 10, False) for a in (x, y))
    return np.mean([len({*a} & {*b}) / 10 for a, b in zip(*near, strict=True)])


ORACLES = {
    "cka": cka(dot, unbiased_hsic),
    "cka_biased": cka(dot, biased_hsic),
    "cka_rbf": cka(gaussian, unbiased_hsic),
    "cka_rbf_biased": cka(gaussian, biased_hsic),
    "procrustes": procrustes,
    "svcca": svcca,
    "pwcca": pwcca,
    "rsa": lambda *a: stats.spearmanr(*(spatial.distance.pdist(b, "correlation") for b in a))[0],
    "mutual_knn": mutual_knn,
    "sparsity": lambda *a: np.corrcoef([abs(b).sum(1) / np.linalg.norm(b, axis=1) for b in a])[
        0, 1
    ],
}
every_measure = pytest.mark.parametrize("measure", ORACLES)


@every_measure
@pytest.mark.parametrize(("rows", "widths"), [(80, (12, 20)), (80, (20, 12)), (24, (64, 40))])
def test_a_measure_is_its_definition(measure, rows, widths):
    x, y = pair(rows, widths)
    if "cca" in measure and rows < max(widths):
        with pytest.raises(InputError, match="more rows than columns"):
            stethos.similarity(x, y, measure)
    else:
        assert stethos.similarity(x, y, measure) == pytest.approx(ORACLES[measure](x, y), abs=1e-9)


@every_measure
def test_float32_with_an_offset_loses_nothing(measure):
    x, y = ((a + 100).astype(np.float32) for a in pair(300))
    expected = ORACLES[measure](x.astype(float), y.astype(float))
    assert stethos.similarity(x, torch.tensor(y), measure) == pytest.approx(expected, abs=1e-4)


@every_measure
def test_a_map_holds_each_pair_at_any_width_and_depth(measure):
    layers = pair(60, (6, 9, 7, 8, 8))
    xs, ys = layers[:3], np.stack(layers[3:], axis=1)
    expected = [[ORACLES[measure](x, y) for y in layers[3:]] for x in xs]
    assert np.allclose(stethos.similarity_map(xs, ys, measure), expected, atol=1e-9, rtol=0)
    assert np.allclose(stethos.similarity_map(ys, ys, measure).diagonal(), 1)


@pytest.mark.parametrize("widths", [(3, 4), (90, 70)], ids=["covariances", "tiles"])
@pytest.mark.parametrize("size", [1, 7, 38, 40, 41])
def test_the_batch_size_changes_nothing(monkeypatch, widths, size):
    monkeypatch.setattr(linear, "_TILE", size)
    monkeypatch.setattr(linear, "_ROWS_AT_ONCE", size)
    x, y = pair(41, widths)
    assert stethos.similarity(x, y) == pytest.approx(ORACLES["cka"](x, y), abs=1e-12)


@pytest.mark.parametrize("widths", [(8, 8), (400, 400)])
def test_an_outlier_does_not_cancel_the_digits_of_float32(widths):
    x, y = (a.astype(np.float32) for a in pair(200, widths))
    y[7] += 1e4
    expected = ORACLES["cka"](x.astype(float), y.astype(float))
    assert stethos.similarity(x, y) == pytest.approx(expected, abs=1e-6)


def test_wide_noise_is_near_zero_and_not_clipped():
    noise = np.random.default_rng(0).normal(size=(10, 2, 32, 4096)).astype(np.float32)
    scores = [stethos.similarity(x, y) for x, y in noise]
    assert -0.15 < min(scores) < 0 < max(scores) < 0.15
    assert stethos.similarity(*noise[0], "cka_biased") > 0.98


@every_measure
def test_chance_is_the_mean_over_shuffles(measure):
    (x, y), random = pair(40, (6, 8)), np.random.default_rng(0)
    shuffled = stethos.similarity_map(x, [random.permutation(y) for _ in range(150)], measure)
    chance = measure_named(measure).chance(one_layer(x, "x"), one_layer(y, "y"), random)
    assert chance == pytest.approx(shuffled.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.full((250, 8), 0.1, np.float32), "x is constant"),
        (np.where(np.eye(250, 8, -3), np.nan, 1), "NaN or an infinity at index 3"),
        (np.eye(250, 1), "all but constant"),
        (np.eye(3), "too few rows"),
        (np.eye(249), "249 rows"),
        (np.ones(250), r"\[rows, width\]"),
        (np.ones((250, 2, 2)), "similarity_map"),
        ([["a"]] * 250, "not an array of numbers"),
        ("gpt2", "stethos.compare"),
    ],
)
def test_what_has_no_similarity_is_refused_by_name(x, message):
    with pytest.raises(InputError, match=message):
        stethos.similarity(x, pair(250)[0])


def test_unknown_measures_and_settings_are_refused():
    with pytest.raises(InputError, match="Use one of cka"):
        stethos.similarity(*pair(), "kca")
    with pytest.raises(InputError, match="no setting 'k'"):
        stethos.similarity(*pair(), k=3)
    with pytest.raises(InputError, match="every pair of rows"):
        stethos.similarity(*pair(20_000, (3, 3)), "rsa")


def test_a_constant_layer_is_undefined_in_a_map(capsys):
    values = np.stack([np.ones((80, 12)), pair()[0]], axis=1)
    found = stethos.similarity_map(stethos.Activations(values), values)
    assert np.isnan(found).tolist() == [[True, True], [True, False]]
    assert "Layer 0 of xs" in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
def test_any_layout_or_scale_is_read_and_left_unchanged():
    x, y = pair()
    expected, frozen = stethos.similarity(x, y), x.copy()
    frozen.flags.writeable = False
    for a, b in [
        (frozen, y.tolist()),
        (x[::-1], y[::-1].astype(">f8")),
        ((x * 1e30).astype(np.float32), (y * 1e-30).astype(np.float32)),
        (torch.tensor(x, requires_grad=True), torch.tensor(y).half()),
    ]:
        assert stethos.similarity(a, b) == pytest.approx(expected, abs=1e-4)
    assert stethos.similarity(x, y, lambda a, b: np.multiply(a, 0, out=a).sum()) == 0
    assert np.array_equal(x, frozen)


def test_descriptors():
    random = np.random.default_rng(0)
    x = pair(60, (64,))[0]
    variances = np.linalg.eigvalsh(np.cov(x.T))
    assert participation_ratio(x) == pytest.approx(variances.sum() ** 2 / (variances**2).sum())
    assert sparsity(np.eye(9)) == pytest.approx(1)
    assert sparsity(random.choice([-1, 1], (9, 9))) == pytest.approx(0)
    assert stability(x) > 0.7
    assert abs(stability(random.normal(size=(60, 64)))) < 0.05
    on_its_axes = x @ np.linalg.svd(x).Vh.T  # a rotation, after which no unit repeats another
    assert stability(on_its_axes) < 0.2
