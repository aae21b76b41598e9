"""The study on arrays whose truth is known."""

import numpy as np
import pytest
import tiny

import stethos
from stethos.data.labels import parse_labels
from stethos.methods.probes.features import Features
from stethos.methods.probes.linear import LOGISTIC
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task


def planted(seed=0, rows=200, layers=5, width=16, layer=3, strength=2.5, classes=2):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(rows, layers, width)), random.integers(classes, size=rows)
    x[:, layer] += strength * np.eye(width)[y] * (1 if classes > 2 else y[:, None])
    return x, y


def probe(x, y, columns=(), **options):
    return stethos.probe(stethos.Activations(x), {"label": y, **dict(columns)}, **options)


@pytest.mark.parametrize("method", ["logistic", "mean-difference", "mlp"])
@pytest.mark.parametrize(("classes", "layer"), [(2, 0), (3, 3)])
def test_a_planted_signal_is_found_in_its_layer(method, classes, layer):
    result = probe(*planted(layer=layer, classes=classes, layers=4, strength=3), method=method)
    assert (result.verdict.code, result.best_layer, result.rows) == ("encoded", layer, 200)
    assert result.accuracy.value == pytest.approx(
        {2: 0.933, 3: 0.969}[classes], abs=0.06
    )  # the best possible
    assert result.control_accuracy.value == pytest.approx(1 / classes, abs=0.12)
    assert result.selectivity.low > 0.25
    assert [found.auroc.value > 0.7 for found in result.layers] == [k == layer for k in range(4)]


def test_noise_is_a_finding_at_most_one_time_in_twenty():
    """Half the runs have groups whose rows are near-copies with one label."""
    results = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        groups = np.arange(120) // (4 if seed % 2 else 1)
        x = random.normal(size=(120, 6, 8))[groups] + 0.2 * random.normal(size=(120, 6, 8))
        results.append(probe(x, random.integers(2, size=120)[groups], {"group": groups}, seed=seed))
    assert sum(result.verdict.code in ("encoded", "surface") for result in results) <= 5
    # The best layer looks better than chance, and the headline does not.
    assert np.mean([max(k.auroc.value for k in result.layers) for result in results]) > 0.57
    assert np.mean([result.auroc.value for result in results]) == pytest.approx(0.5, abs=0.025)


def test_much_noise_is_not_found_and_a_little_is_inconclusive():
    assert probe(*planted(strength=0, rows=400, layers=30)).verdict.code == "not_found"
    assert probe(planted(strength=0, rows=12)[0], np.arange(12) % 2).verdict.code == "inconclusive"


def test_a_folds_own_labels_do_not_change_its_scores():
    x, y = planted(strength=0.7)
    task = Task.dealt(parse_labels(y, str), np.arange(200), np.random.default_rng(0))
    flipped = task.relabelled(np.where(task.folds == 0, 1 - y, y))
    features = Features(stethos.Activations(x).layer(3))
    first, second = (Sweep(LOGISTIC, each, 0).outcome(features) for each in (task, flipped))
    assert first.errors[0] == pytest.approx(second.errors[0], abs=1e-3)
    assert first.penalties[0] == second.penalties[0]
    assert np.allclose(first.scores[task.folds == 0], second.scores[task.folds == 0], atol=0.03)
    assert not np.allclose(first.scores, second.scores, atol=0.1)


def test_a_numeric_label_gets_ridge_and_r2():
    x, _ = planted(strength=0)
    y = 1e6 + 50 * (x[:, 2, 0] + 0.5 * np.random.default_rng(1).normal(size=200))
    result = probe(x, y)
    assert (result.verdict.code, result.best_layer, result.accuracy) == ("encoded", 2, None)
    assert result.r2.low < 0.79 < result.r2.high
    assert result.control_r2.value < 0.05
    assert probe(x[:, :2], y).verdict.code == "not_found"


def test_only_the_mlp_reads_exclusive_or():
    x, _ = planted(strength=0, rows=400, layers=2, width=4, layer=0)
    y = x[:, 1, 0] * x[:, 1, 1] > 0
    assert probe(x, y).accuracy.value < 0.65
    assert probe(x, y, method="mlp").accuracy.value > 0.85


def test_a_label_that_words_predict_as_well_is_surface():
    x, y = planted(strength=3)
    texts = [
        f"{text} {('awful', 'great')[k]} {n}"
        for n, (text, k) in enumerate(zip(tiny.sentences(200), y, strict=True))
    ]
    result = probe(x, y, {"text": texts})
    assert result.verdict.code == "surface"
    assert "bag of words" in result.verdict.text
    unrelated = [f"{text} {number}" for number, text in enumerate(tiny.sentences(200))]
    assert probe(x, y, {"text": unrelated}).verdict.code == "encoded"


def test_a_label_that_length_predicts_as_well_is_surface():
    x, y = planted(strength=3)
    result = probe(x, y, {"text": [f"{n:03}" + "x" * 9 * k for n, k in enumerate(y)]})
    assert [found.name for found in result.baselines if not found.beaten] == ["length"]


def test_pairs_split_by_row_fall_below_chance_and_say_so():
    random, subjects, y = np.random.default_rng(0), np.arange(300) // 2, np.arange(300) % 2
    x = random.normal(size=(150, 2, 64))[subjects] + 0.05 * random.normal(size=(300, 2, 64))
    by_row = probe(x, y, {"subject": subjects}, group="none")
    assert by_row.auroc.high < 0.5
    assert any("--group" in note for note in by_row.notes)
    by_subject = probe(x, y, {"subject": subjects})
    assert (by_subject.groups, by_subject.notes) == (150, [])


def test_duplicate_texts_are_not_on_both_sides_and_conflicts_are_reported():
    x, y = (array.repeat(4, axis=0) for array in planted(strength=0, rows=80, width=100))
    y[5] = 1 - y[4]
    result = probe(x, y, {"text": [f"text {row // 4}" for row in range(320)]})
    assert (result.groups, result.verdict.code) == (80, "not_found")
    assert "conflicting labels: 1, the first in row 5 of <dict> and row 6" in result.notes[1]


def test_a_constant_layer_is_marked_and_the_study_goes_on():
    x, y = planted()
    x[:, 0] = 0.1
    result = probe(x, y)
    assert [found.defined for found in result.layers] == [False, True, True, True, True]
    assert result.best_layer == 3
    with pytest.raises(stethos.InputError, match="same state at every layer"):
        probe(x, y, layers=[0])


def test_test_sets_are_scored_as_they_are_and_an_inversion_is_named():
    (x, y), (other, truth) = planted(), planted(seed=1, rows=150)
    names = {"group": np.arange(200)}
    tests = [(other, {"label": k, "group": np.arange(190, 340)}) for k in (truth, 1 - truth)]
    result = probe(x, y, names, test=tests, matrix=True)
    same, flipped = result.transfer
    assert (same.inverted, flipped.inverted, same.rows, same.shared_groups) == (
        False,
        True,
        150,
        10,
    )
    assert same.accuracy.value == pytest.approx(1 - flipped.accuracy.value)
    assert result.verdict.text.endswith(f"But it is inverted on {flipped.name}.")
    assert same.accuracy.value > 0.8
    agree = [[cell.auroc.value > 0.5 for cell in row] for row in result.transfer_matrix.cells]
    assert agree == [[True, True, False], [True, True, False], [False, False, True]]


def test_a_domain_with_its_own_direction_does_not_transfer():
    x, y = planted(strength=0, rows=600)
    domains = np.arange(600) % 3
    x[np.arange(600), 1, domains // 2] += 3 * (y - 0.5)
    result = probe(x, y, {"source": np.array(["a", "b", "odd"])[domains]}, domain="source")
    assert {d.name: d.auroc.value > 0.8 for d in result.domains} == {
        "a": True,
        "b": True,
        "odd": False,
    }
    works = [[cell.auroc.value > 0.8 for cell in row] for row in result.transfer_matrix.cells]
    assert works == [[True, True, False], [True, True, False], [False, False, True]]


def test_the_learning_curve_says_whether_more_labels_would_help():
    hard = probe(*planted(rows=600, layers=1, layer=0, width=400, strength=2)).learning_curve
    easy = probe(*planted(rows=600, layers=1, layer=0, width=2, strength=3)).learning_curve
    assert (hard.more_labels_help, easy.more_labels_help) == (True, False)
    assert hard.points[-1].rows == 480


def test_description_length_nears_the_labels_entropy_given_the_states():
    result = probe(
        *planted(rows=3000, layers=2, layer=1, width=2, strength=2), description_length=True
    )
    gap = np.random.default_rng(0).normal(2, 2, 100_000)  # the true logit of the right class
    assert result.layers[0].compression == pytest.approx(1, abs=0.03)
    assert result.layers[1].compression == pytest.approx(
        np.log(2) / np.logaddexp(0, -gap).mean(), rel=0.1
    )


def test_mistakes_are_the_most_confident_and_point_to_their_rows():
    x, y = planted(strength=9)
    y[41] = 1 - y[41]
    (mistake,) = probe(x, np.array(["no", "yes"])[y]).mistakes
    assert (mistake.where, mistake.label) == ("row 42 of <dict>", ["no", "yes"][y[41]])
    assert mistake.confidence > 0.7


def test_the_seed_decides_the_result():
    x, y = planted(strength=1)
    assert probe(x, y, seed=3) == probe(x, y, seed=3)
    assert probe(x, y, seed=3).auroc != probe(x, y, seed=4).auroc


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda x, y: (x, y[:-1]), {}, "of 200 rows, and <dict> has 199"),
        (lambda x, y: (x[:5], y[:5]), {}, "too few rows: 5"),
        (lambda x, y: (x, y * 0), {}, "Every label is"),
        (lambda x, y: (x, np.arange(200) < 2), {}, "'True' has too few rows: 2"),
        (lambda x, y: (x, ["n/a", *y[1:]]), {}, "'n/a' in row 1 .* too rare"),
        (lambda x, y: (x[:, 0, 0], y), {}, r"\[rows, layers, width\]"),
        (lambda x, y: (np.where(x == x[7, 2, 1], np.nan, x), y), {}, "index 7 of layer 2"),
        (lambda x, y: (x, y), {"method": "svm"}, "--method should be"),
        (lambda x, y: (x, y), {"layers": [9]}, "layers here are 0 to 4"),
        (lambda x, y: (x, y), {"pool": "mean"}, "already captured"),
        (lambda x, y: (x, y), {"method": "attention"}, "needs every token"),
        (lambda x, y: (x, y), {"penalty": 0}, "above 0"),
    ],
)
def test_bad_input_names_its_cause(spoil, options, message):
    with pytest.raises(stethos.InputError, match=message):
        probe(*spoil(*planted()), **options)
