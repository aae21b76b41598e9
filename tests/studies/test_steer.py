from dataclasses import replace

import agreement
import pytest
import tiny
import torch

import stethos

ROWS = agreement.rows(200)
VERBS = {"toward": " run", "away": " runs"}
# The toy model knows no ordinary text, so its loss there says little.
QUICK = {"controls": 2, "samples": 0, "ordinary": ["the city cat", "the film"], "max_harm": 99}


def steer(rows=ROWS, **options):
    return stethos.steer(agreement.model(), rows, **QUICK | options)


def test_a_direction_in_use_steers_and_can_be_handed_on(tmp_path):
    result = steer(label="plural", **VERBS, samples=4, sample_tokens=1, out=tmp_path)
    responses = [dose.response.value for dose in result.doses]
    assert result.verdict.code == "steers"
    assert responses[0] < responses[2] < responses[3] == 0 < responses[4] < responses[-1]
    assert {(sample.away, sample.toward) for sample in result.samples} == {(" runs", " run")}
    assert stethos.load_result(tmp_path).to_dict() == result.to_dict()
    assert steer(direction=tmp_path, **VERBS).verdict.code == "steers"
    erased = stethos.erase(agreement.model(), ROWS, label="plural", eraser=tmp_path)
    assert erased.verdict.code == "used"


def test_the_response_equals_a_plain_pass_under_the_edit():
    def odds(network, rows):
        ids = torch.tensor([[0, *row] for row in tokenize([row["text"] for row in rows])])
        (a,), (b,) = tokenize(list(VERBS.values()))
        logits = network(ids).logits[:, -1]
        return logits[:, a] - logits[:, b]

    def tokenize(texts):
        return tiny.tokenizer()(texts)["input_ids"]

    plain, fast = steer(label="plural", pool="last", behaviour=odds), steer(label="plural", **VERBS)
    assert plain.to_frame().to_numpy() == pytest.approx(fast.to_frame().to_numpy(), abs=1e-3)


def test_labels_alone_compare_the_likelihood_of_each_class():
    rows = [{"text": row["text"] + row["correct"], "plural": row["plural"]} for row in ROWS]
    options = {"samples": 1, "prompt": ["the city", "the"], "sample_tokens": 2}
    result = steer(rows, label="plural", direction=steer(label="plural", **VERBS), **options)
    assert result.verdict.code == "steers"
    assert [sample.prompt for sample in result.samples] == ["the city", "the"]


def test_noise_does_not_steer():
    options = VERBS | {"strengths": [1], "controls": 1}
    runs = [
        steer(agreement.rows(60, seed), label="noise", seed=seed, **options) for seed in range(20)
    ]
    assert sum(run.verdict.code == "steers" for run in runs) <= 1
    saved = runs[0].direction
    vectors = torch.randn(20, 32, generator=torch.Generator().manual_seed(99))
    runs = [steer(ROWS[:12], direction=replace(saved, vector=v), **options) for v in vectors]
    assert sum(run.verdict.code == "steers" for run in runs) <= 2


def test_a_strength_that_wrecks_ordinary_text_does_not_count():
    ordinary = [row["text"] + row["correct"] for row in ROWS[:20]]
    result = steer(label="plural", **VERBS, strengths=[100], ordinary=ordinary, max_harm=0.5)
    assert (result.verdict.code, "harms" in result.verdict.text) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"toward": " run"}, "go together"), ({"strengths": [0]}, "not 0"), ({"layer": 7}, "0 to 3")],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(stethos.InputError, match=message):
        steer(label="plural", **options)
