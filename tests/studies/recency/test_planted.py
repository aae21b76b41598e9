"""Orders planted in arrays."""

import numpy as np
import pytest

import stethos

ITEMS, WIDTH = 900, 24


def staged(seed, stages=3, items=ITEMS):
    random = np.random.default_rng(seed)
    states = random.normal(size=(items, 3, WIDTH)) + 2
    return states, random.permutation(items) % stages, random


def study(states, stages, /, base=None, **options):
    base = None if base is None else stethos.Activations(base)
    return stethos.recency(stethos.Activations(states), {"stage": stages}, base=base, **options)


def test_a_planted_order_is_recovered_on_held_out_entities(tmp_path):
    base, stages, _ = staged(0, stages=6, items=1800)
    states = base.copy()
    states[:, 1, :2] += 0.4 * stages[:, None] * [1, -1]
    result = study(states, stages, base, out=tmp_path)

    assert (result.verdict.code, result.best_layer, result.in_order) == ("encoded", 1, True)
    # The ends lie 2√2 apart, so the best possible accuracy is Φ(√2).
    assert result.accuracy.low < 0.921 < result.accuracy.high + 0.01
    assert result.untrained_accuracy.low < 0.5 < result.untrained_accuracy.high
    assert np.all(np.diff([cell.value for cell in result.pairs[0][1:]]) > 0)
    assert result.balances[0].survives
    assert not any(control.found for control in result.controls)
    assert stethos.load_result(tmp_path).to_dict() == result.to_dict()


def test_an_order_in_the_norm_alone_is_removed_by_balancing():
    base, stages, random = staged(1, stages=2, items=3000)
    units = base / np.linalg.norm(base, axis=2, keepdims=True)
    states = units * (10 + 1.5 * stages + random.normal(size=len(stages)))[:, None, None]
    result = study(states, stages, base)

    balance, norm = result.balances[0], result.checks[0]
    assert min(result.accuracy.low, balance.downsampled.low, norm.alone.low) > 0.7
    assert max(balance.balanced.value, norm.without.value) < 0.55
    assert balance.survives is False
    assert "not found again after matching" in result.verdict.text


def test_noise_is_not_found_and_the_axis_does_not_order_it():
    results = [
        study(*staged(seed, items=450)[:2], staged(seed + 50, items=450)[0]) for seed in range(12)
    ]
    assert [result.verdict.code for result in results].count("not_found") >= 11
    gaps = [result.centroids[-1].value - result.centroids[0].value for result in results]
    assert abs(np.mean(gaps)) < 0.15  # an axis scored on its own rows gives about 0.5


@pytest.mark.parametrize(("gap", "code"), [(1.2, "not_found"), (8, "inconclusive")])
def test_stages_that_differ_in_content_are_no_finding(gap, code):
    base, stages, random = staged(2, stages=2)
    base[..., 0] += gap * stages[:, None]
    result = study(base + 0.05 * random.normal(size=base.shape), stages, base)
    assert result.accuracy.low > 0.6
    assert result.verdict.code == code


def test_an_entitys_rows_stay_on_one_side():
    states, stages, _ = staged(3, stages=2, items=200)
    table = {"stage": stages.repeat(5), "entity": np.arange(200).repeat(5)}
    result = stethos.recency(stethos.Activations(states.repeat(5, axis=0)), table)
    assert result.verdict.code == "not_found"
    assert "--base" in result.notes[0]


def test_cosines_are_those_of_distinct_pairs():
    states, stages, _ = staged(4, stages=2, items=60)
    result = study(states[:, :1], stages)
    units = states[:, 0] / np.linalg.norm(states[:, 0], axis=1, keepdims=True)
    every = np.where(np.eye(60), np.nan, units @ units.T)
    expected = [[np.nanmean(every[stages == a][:, stages == b]) for b in (0, 1)] for a in (0, 1)]
    np.testing.assert_allclose(result.cosines, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("names", "options", "order"),
    [
        (["10", "9", "2"], {}, ["2", "9", "10"]),
        (["Stage 10", "stage 9 ", "stage 2"], {}, ["stage 2", "stage 9", "stage 10"]),
        (["2024-01", "2023-12", "2024-2"], {}, ["2023-12", "2024-01", "2024-2"]),
        (["rl", "pre", "sft"], {"order": ["Pre", "sft", "rl"]}, ["pre", "sft", "rl"]),
    ],
)
def test_stages_are_put_in_order(names, options, order):
    states, stages, _ = staged(5, items=90)
    assert list(study(states[:, :1], [names[k] for k in stages], **options).stages) == order


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["rl", "pre", "sft"], {}, "Give --order"),
        (["01/02/2024", "02/01/2024", "03/01/2023"], {}, "Give --order"),
        (["1", "1.0", "2"], {}, "Write them alike"),
        (["a", "b", "c"], {"order": ["a", "b"]}, "'c' in row"),
        (["1", "1", "1"], {}, "2 to 50 stages"),
        (["1", "2", "3"], {"epochs": 3}, "--epochs is for training"),
        (["1", "2", "3"], {"chat": True}, "already captured"),
        (["1", "2", "3"], {"stages": 3}, "--stages is for made-up"),
    ],
)
def test_bad_input_names_its_cause(names, options, cause):
    states, stages, _ = staged(5, items=90)
    with pytest.raises(stethos.InputError, match=cause):
        study(states, [names[k] for k in stages], **options)


def test_without_a_base_no_order_is_claimed():
    states, stages, _ = staged(6, stages=2, items=200)
    states[..., 0] += 3 * stages[:, None]
    result = study(states, stages)
    assert (result.verdict.code, result.p_value < 0.001) == ("inconclusive", True)


def test_content_that_training_sharpened_is_a_caution():
    base, stages, _ = staged(7, stages=2, items=400)
    base[..., 0] += stages[:, None]
    states = base.copy()
    states[..., 0] += 3 * stages[:, None]
    assert "--mixed-control" in study(states, stages, base).verdict.text


def test_a_control_with_no_room_for_a_lead_rules_none_out():
    base, stages, _ = staged(2, stages=2)
    base[..., 0] += 3 * stages[:, None]
    result = study(base, stages, base)
    assert 0.9 < result.untrained_accuracy.value < 0.95
    assert result.verdict.code == "inconclusive"
