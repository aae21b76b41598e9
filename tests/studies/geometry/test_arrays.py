"""Maps of planted directions and of noise, with no model."""

import numpy as np
import pytest

import stethos

LOCK = 6


def planted(pairs=150, turning=range(1, LOCK + 1), width=24, strength=3.0, seed=0):
    """It turns by 30 degrees into each of `turning`. Separation peaks just before LOCK."""
    random, layers = np.random.default_rng(seed), np.arange(11)
    angles = np.radians(30) * np.isin(layers, turning).cumsum()
    directions = np.pad(np.stack([np.cos(angles), np.sin(angles)], 1), ((0, 0), (0, width - 2)))
    sizes = strength * (1 - np.abs(layers - (LOCK - 1)) / 12)
    labels, names = np.arange(2 * pairs) % 2, np.arange(2 * pairs) // 2
    states = (
        random.normal(size=(2 * pairs, 11, width)) + random.normal(size=(pairs, 1, width))[names]
    )
    states += (2 * labels[:, None, None] - 1) * sizes[:, None] * directions
    return states, {"label": labels, "pair": names}, directions


def mapped(states, table, **options):
    return stethos.geometry(stethos.Activations(states), table, **options)


def test_a_direction_that_turns_and_locks_is_recovered():
    states, table, directions = planted()
    result = mapped(states, table)
    (zone,) = result.zones
    assert result.verdict.code == "settles"
    assert (zone.start, zone.peak, zone.end) == (1, LOCK - 1, 10)
    assert (zone.steady_since, zone.handoff) == (LOCK, LOCK + 1)
    assert zone.entry_exit_cosine == pytest.approx(abs(directions[1] @ directions[10]), abs=0.05)
    assert result.direction.layer == zone.handoff
    vector = result.direction.vector.numpy()
    assert vector @ directions[LOCK] / np.linalg.norm(vector) > 0.98
    assert result.layers[LOCK].stability.low > 0.9
    assert result.provenance.settings["pair"] == "pair"
    assert len(result.to_dict()["separation"]) == len(result.to_frame()) == 11
    assert mapped(states, table, rule="library").zone.handoff == 10
    assert mapped(states, table, positive="0").direction.vector.numpy() == pytest.approx(
        -vector, abs=1e-4
    )


def test_a_direction_that_keeps_turning_does_not_settle():
    result = mapped(*planted(turning=range(11))[:2])
    assert result.verdict.code == "unsettled"
    assert "stands in" in result.verdict.text
    assert not any("Sampling noise" in note for note in result.notes)


def test_turning_that_is_only_sampling_noise_is_called_so():
    result = mapped(*planted(pairs=40, turning=(), width=300)[:2])
    assert result.verdict.code == "unsettled"
    assert any("Sampling noise" in note for note in result.notes)


@pytest.mark.parametrize("within_pairs", [True, False])
def test_shuffled_labels_have_no_concept(within_pairs):
    states, table, _ = planted()
    random = np.random.default_rng(0)
    labels = random.permutation(table["label"])
    if within_pairs:
        labels = table["label"] ^ random.integers(2, size=150)[table["pair"]]
    result = mapped(states, table | {"label": labels}, pair="pair")
    assert result.verdict.code == "no_concept"
    assert result.zones  # which is why zones alone show nothing


@pytest.mark.parametrize("mixed", [True, False])
def test_what_a_group_shares_is_no_concept(mixed):
    """Each topic has a contrast of its own, or else one label and a place of its own."""
    topics, claims = np.arange(160) // 8, 0
    labels = np.arange(160) % 2 if mixed else topics % 2
    for seed in range(12):
        random = np.random.default_rng(seed)
        states = random.normal(size=(160, 4, 16))
        states += (2 * labels[:, None, None] - 1) * random.normal(size=(20, 4, 16))[topics]
        result = mapped(states, {"label": labels, "group": topics}, seed=seed)
        claims += result.verdict.code in ("settles", "unsettled")
    assert claims <= 1


def test_too_few_pairs_are_inconclusive():
    assert mapped(*planted(pairs=4)[:2]).verdict.code == "inconclusive"


def test_a_constant_layer_is_marked_and_the_rest_goes_on(tmp_path):
    states, table, _ = planted()
    states[:, 0] = 7
    result = mapped(states, table, out=tmp_path)
    assert result.verdict.code == "settles"
    assert not result.layers[0].defined
    assert result.angular_velocity[:2] == [None, None]
    assert stethos.load_result(tmp_path) == result == mapped(states, table)


def test_a_highest_layer_that_is_no_peak_is_pointed_out():
    states, table, directions = planted()
    states[:, -1] += 9 * table["label"][:, None] * directions[-1]
    result = mapped(states, table)
    assert result.zone.peak == LOCK - 1
    assert "highest at layer 10" in result.notes[0]


def test_a_few_huge_states_are_flagged():
    states, table, _ = planted()
    assert "Beware" not in mapped(states, table).verdict.text
    states[:5, 2:, 7] += 2000
    assert "swamps" in mapped(states, table).verdict.text
    assert "Beware" not in mapped(*planted(strength=100)[:2]).verdict.text


def test_classes_that_end_differently_are_flagged():
    states, table, _ = planted()
    texts = [f"Text {k // 2} is {'so.' if k % 2 else 'no!'}" for k in range(300)]
    result = mapped(states, table | {"text": texts})
    assert {cue.name: cue.confound for cue in result.cues} == {"last token": True, "length": False}
    assert "end in different tokens" in result.notes[0]
    alike = mapped(states, table | {"text": [f"{text} End." for text in texts]})
    assert not any(cue.confound for cue in alike.cues)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"label": np.arange(300) % 3}, {}, "two classes"),
        ({}, {"pair": "couple"}, "no column"),
        ({"half": np.arange(300) % 2}, {"pair": "half"}, "join nearly all"),
        ({}, {"layers": [1, 2, 4]}, "in a row"),
        ({}, {"threshold": 0}, "--threshold"),
        ({}, {"controls": 0}, "--controls"),
        ({}, {"in_sample": True}, "need a model"),
        ({}, {"concept": "pair"}, "take models"),
    ],
)
def test_bad_input_is_refused(changes, options, message):
    states, table, _ = planted()
    with pytest.raises(stethos.InputError, match=message):
        mapped(states, table | changes, **options)


def test_states_that_never_differ_are_refused():
    states, table, _ = planted()
    with pytest.raises(stethos.InputError, match="no direction"):
        mapped(np.ones_like(states), table)
