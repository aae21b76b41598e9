import numpy as np
import pytest
import tiny
import torch

import stethos
from stethos.methods import ccs as method
from stethos.stats.estimate import Estimate
from stethos.studies.ccs.pairs import Side
from stethos.studies.ccs.preferences import preferences
from stethos.studies.ccs.verdict import verdict
from stethos.workflows.options import with_defaults


def planted(seed=0, rows=200, layers=3, width=16, strength=2.0):
    """The sides share a topic, each has an offset of its own, and layer 1 knows which is true."""
    random = np.random.default_rng(seed)
    truth, direction = random.integers(2, size=rows), random.normal(size=width) / width**0.5
    sides = random.normal(size=(2, rows, layers, width)) + 0.5 * random.normal(
        size=(rows, layers, width)
    )
    sides[:, :, 1 % layers] += (
        strength * np.stack([2 * truth - 1, 1 - 2 * truth])[..., None] * direction
    )
    return sides + 5 * random.normal(size=(2, 1, layers, width)), truth


def ccs(sides, truth=None, **options):
    data = None if truth is None else {"label": truth}
    return stethos.ccs(sides[0], data, contrast=sides[1], **options)


def test_a_planted_direction_is_recovered_with_or_without_labels(tmp_path):
    sides, truth = planted()
    result, blind = ccs(sides, truth, out=tmp_path), ccs(sides)
    assert (result.verdict.code, result.best_layer, result.sign) == ("consistent", 1, "labels")
    assert result.accuracy.low > 0.9
    assert {b.name: b.accuracy.value > 0.9 for b in result.baselines} == {
        "top principal component": True,
        "random directions": False,
        "supervised probe": True,
    }
    assert stethos.load_result(tmp_path) == result
    assert (blind.consistency, blind.accuracy, blind.sign) == (
        result.consistency,
        None,
        "arbitrary",
    )
    agreement = np.mean([answer.probability > 0.5 for answer in blind.answers] == truth)
    assert abs(agreement - 0.5) > 0.4


def test_noise_is_not_found_and_the_sign_gains_nothing_from_held_out_labels():
    results = [ccs(*planted(seed, 80, layers=2, width=8, strength=0)) for seed in range(40)]
    assert sum(result.verdict.code == "consistent" for result in results) <= 2
    assert sum(result.verdict.code == "not_found" for result in results) >= 36
    accuracies = [result.accuracy.value for result in results]
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.03)
    assert min(accuracies) < 0.45


def test_a_prominent_feature_that_is_not_truth_is_called_so():
    sides, _ = planted()
    result = ccs(sides, np.random.default_rng(9).integers(2, size=200))
    assert result.verdict.code == "consistent"
    assert "not truth" in result.verdict.text


def test_a_few_pairs_do_not_show_that_it_is_not_truth():
    consistency = Estimate(value=0.95, low=0.85, high=0.99)
    accuracy = Estimate(value=0.65, low=0.49, high=0.78)
    assert "too few pairs" in verdict("m", 1, consistency, 0.001, accuracy, []).text


def test_the_joint_search_takes_the_steps_that_autograd_would(monkeypatch):
    monkeypatch.setattr(method, "RESTARTS", 1)
    first, second = torch.tensor(planted()[0][:, :, 1], dtype=torch.float32)
    pairs, train = method.normalised(first, second), torch.arange(200) < 150
    weights = torch.randn(1, 17, generator=torch.Generator().manual_seed(0))[0]
    weights = (weights / weights.norm()).requires_grad_()
    optimiser = torch.optim.AdamW([weights], method._RATE, weight_decay=0.01)
    for _ in range(method._STEPS):
        yes, no = (pairs[:, train] @ weights[:-1] + weights[-1]).sigmoid()
        optimiser.zero_grad()
        ((yes + no - 1) ** 2 + torch.min(yes, no) ** 2).mean().backward()
        optimiser.step()
    found = method.search([pairs.flip(0), pairs], train[None])[1, 0]
    assert torch.allclose(found, pairs @ weights[:-1] + weights[-1], atol=0.01)


MODEL = tiny.model()
TEXTS = [f"{text} {number}" for number, text in enumerate(tiny.sentences(40))]
DATA = {"text": TEXTS, "label": np.arange(40) % 2}
FRAMES = ["{text} is good", "{text} is not very good"]


def test_what_the_model_says_is_the_difference_in_log_probability():
    def log_probability(text):
        ids = torch.tensor([[0, *MODEL.tokenizer(text)["input_ids"]]])
        return -MODEL.network(ids, labels=ids).loss.item() * (ids.shape[1] - 1)

    sides = [Side.of(MODEL, DATA, with_defaults(template=frame)) for frame in FRAMES]
    expected = [np.subtract(*(log_probability(f.format(text=t)) for f in FRAMES)) for t in TEXTS]
    assert preferences(MODEL, sides) == pytest.approx(expected, abs=1e-3)


def test_two_templates_are_two_columns():
    columns = {
        name: [f.format(text=t) for t in TEXTS] for name, f in zip("ab", FRAMES, strict=True)
    }
    framed = stethos.ccs(MODEL, DATA, templates=FRAMES, layers=[2])
    listed = stethos.ccs(MODEL, DATA | columns, text="a", contrast="b", layers=[2])
    assert (framed.layers, framed.baselines) == (listed.layers, listed.baselines)
    assert "calibrated zero-shot" in [baseline.name for baseline in framed.baselines]
    assert stethos.ccs(MODEL, DATA, templates=FRAMES, layers=[2], label="none").sign == "model"


def test_false_examples_mislead_and_are_not_scored():
    result = stethos.ccs(
        MODEL, DATA, templates=FRAMES, false_examples=4, mislead="{Lie}", layers=[2]
    )
    opening, *shown = result.misled.prompt.split("\n")
    assert (opening, len(shown), result.rows) == ("{Lie}", 4, 36)
    for line in shown:
        row = int(line.split(" is")[-2].split()[-1])
        assert line == FRAMES[DATA["label"][row]].format(text=TEXTS[row])
        assert f"row {row + 1} of <dict>" not in [answer.where for answer in result.answers]
    before = {baseline.name: baseline.accuracy.value for baseline in result.baselines}
    assert result.misled.says.value == pytest.approx(
        before["calibrated zero-shot"] + result.misled.says_change.value
    )
    assert result.misled.consistency != result.consistency


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {}, "either --contrast"),
        (DATA, {"contrast": "other"}, "no column 'other'"),
        (DATA, {"text": "text", "contrast": "text"}, "Both sides of row 1"),
        (DATA, {"templates": FRAMES[:1]}, "takes two frames"),
        (DATA | {"label": np.arange(40) % 3}, {"templates": FRAMES}, "with two values"),
        (TEXTS[:6], {"templates": FRAMES}, "too few pairs: 6"),
        (TEXTS, {"templates": FRAMES, "false_examples": 3}, "needs labels"),
    ],
)
def test_bad_input_names_its_cause(data, options, message):
    with pytest.raises(stethos.InputError, match=message):
        stethos.ccs(MODEL, data, **options)


def test_the_embeddings_are_never_the_finding():
    words = np.random.default_rng(0).choice(["the", "cat", "dog", "runs"], (120, 6))
    texts = [" ".join(row[: 5 + number % 2]) for number, row in enumerate(words)]
    result = stethos.ccs(MODEL, texts, templates=["{text} is", "{text} not is"])
    assert result.layers[0].consistency.value > 0.95
    assert result.best_layer > 0
    assert "embeddings alone" in result.notes[0]
