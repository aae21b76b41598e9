import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import StandardScaler

from stethos.methods.probes import linear, neural, solver
from stethos.methods.probes.contract import Problems
from stethos.methods.probes.features import Features, SparseFeatures

PROBES = {
    "logistic": linear.LOGISTIC,
    "mean-difference": linear.MEAN_DIFFERENCE,
    "mlp": neural.MLP,
    "attention": neural.ATTENTION,
}
# Every component is found in the first; only the leading ones in the others.
SHAPES = [(300, 20), (400, 300), (60, 300)]


def states_and_labels(rows, width, classes, seed=0):
    """Like real states: correlated, of unequal scales, far from 0, and with a dead column."""
    random = np.random.default_rng(seed)
    causes = random.normal(size=(rows, width)) / np.arange(1, width + 1) ** 0.5
    x = causes @ random.normal(size=(width, width)) * random.lognormal(size=width) + 100
    x[:, 3] = 7.3
    signal = causes[:, : max(classes, 1)] + 0.2 * random.normal(size=(rows, max(classes, 1)))
    return x.astype(np.float32), signal.argmax(1) if classes else signal[:, 0].astype(np.float32)


def problems(y, classes, penalties):
    """The k-th holds out every fifth row from k."""
    train = torch.arange(len(y)) % 5 != torch.arange(len(penalties))[:, None]
    targets = torch.tensor(y).expand(train.shape)
    return Problems(targets, train, torch.tensor(penalties).float(), classes)


@pytest.mark.parametrize(("tolerance", "closeness"), [(solver.TOLERANCE, 5e-3), (1e-9, 2e-4)])
@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_regression_agrees_with_scikit_learn(shape, classes, tolerance, closeness, monkeypatch):
    monkeypatch.setattr(solver, "TOLERANCE", tolerance)
    x, y = states_and_labels(*shape, classes)
    asked, features = problems(y, classes, [1000, 30, 1]), Features(torch.tensor(x))
    found = asked.predictions(linear.fit_regression(features, asked).scores(features)).numpy()
    z = StandardScaler().fit_transform(x.astype(np.float64))
    for mine, train, penalty in zip(found, asked.train.numpy(), [1000, 30, 1], strict=True):
        if classes:
            oracle = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=5000)
            expected = oracle.fit(z[train], y[train]).predict_proba(z).T[-len(mine) :]
        else:
            expected = Ridge(penalty).fit(z[train], y[train]).predict(z)
        assert np.abs(mine - expected).mean() < closeness


def test_counts_are_fitted_as_they_are():
    random = np.random.default_rng(0)
    counts = sparse.random_array((200, 50), density=0.1, rng=random).tocsr()
    y = (counts[:, :10].sum(1) + 0.2 * random.normal(size=200) > 0.5).astype(int)
    asked, features = problems(y, 2, [0.5]), SparseFeatures.of(counts)
    found = linear.fit_regression(features, asked).scores(features)[0, 0].sigmoid()
    oracle = LogisticRegression(C=2, tol=1e-8).fit(
        counts[asked.train[0].numpy()], y[asked.train[0]]
    )
    assert np.allclose(found, oracle.predict_proba(counts)[:, 1], atol=0.02)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_difference_of_means_picks_the_nearest_mean(classes):
    x, _ = states_and_labels(150, 20, classes)
    y = np.arange(150) // 5 % classes  # so that classes are equal in every fold
    asked, features = problems(y, classes, [0]), Features(torch.tensor(x))
    scores = linear.fit_mean_difference(features, asked).scores(features)[0]
    train = asked.train[0].numpy()
    expected = NearestCentroid().fit(x[train], y[train]).predict(x)
    assert np.array_equal(scores.argmax(0) if classes > 2 else scores[0] > 0, expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", PROBES)
def test_every_probe_keeps_the_contract(name, classes):
    probe, random = PROBES[name], torch.Generator().manual_seed(0)
    y = torch.randint(classes, [300], generator=random)
    x = torch.randn(300, 12, generator=random) + 4 * torch.eye(12)[y]
    asked, features = problems(y.numpy(), classes, [probe.penalties[-1]] * 2), Features(x)
    fitted = probe.fit(features, asked, 0, None)
    scores = fitted.scores(features)
    assert scores.shape == (2, asked.outputs, 300)
    assert asked.losses(scores)[~asked.train].mean() < 0.2
    # It scores new rows one by one, each problem by itself.
    assert torch.allclose(fitted[1:].scores(Features(x[:3])), scores[1:, :, :3], atol=1e-3)
    # Held-out labels have no say.
    spoiled = Problems(
        (asked.targets + ~asked.train) % classes, asked.train, asked.penalties, classes
    )
    assert torch.allclose(probe.fit(features, spoiled, 0, None).scores(features), scores, atol=1e-3)


def test_a_class_that_a_fold_never_saw_is_merely_unlikely():
    x, y = states_and_labels(100, 20, 2)
    y[0] = 2
    asked, features = problems(y, 3, [1]), Features(torch.tensor(x))
    shares = linear.fit_regression(features, asked).scores(features).softmax(1)
    assert 0 < shares[0, 2].max() < 0.01


def test_equal_rows_do_not_vary_whatever_rounding_leaves():
    assert not Features(torch.full((250, 8), 0.1) * torch.arange(8)).varies
    assert Features(torch.full((250, 8), 100.0) + 0.01 * torch.eye(250, 8)).varies
