"""The whole experiment, on tiny models."""

import numpy as np
import pytest
import tiny
import torch

import stethos
from stethos.engine.training import Tuner
from stethos.studies.recency.entities import invent
from stethos.studies.recency.wording import STYLES

SMALL = {"entities": 120, "epochs": 1, "batch": 128, "layers": [2], "preset": "cpu"}


@pytest.fixture
def phases(monkeypatch):
    """The number of steps in each phase that was really trained."""
    found, plain = [], Tuner.train
    monkeypatch.setattr(
        Tuner, "train", lambda *a, **named: found.append(len(a[2])) or plain(*a, **named)
    )
    return found


@pytest.mark.parametrize("style", STYLES)
def test_names_are_distinct_and_lie_at_one_place_in_prompts_never_trained_on(style):
    model = tiny.model()
    history = invent(model, STYLES[style], 60, 3, "entity", np.random.default_rng(0))
    probed, trained = history.probed, history.trained
    assert len(set(probed.shown)) == 60
    assert np.bincount(probed.stages).tolist() == [20] * 3
    assert np.all(np.ptp(probed.rows.lengths.reshape(4, 60), axis=1) == 0)
    samples = [model.tokenizer.decode(trained.rows[row]) for row in range(len(trained))]
    for sample, entity, stage in zip(samples, trained.groups, trained.stages, strict=True):
        assert probed.shown[entity] in sample
        assert stage == probed.stages[entity]
    prompts = [model.tokenizer.decode(probed.rows[row]) for row in range(len(probed.rows))]
    assert not any(sample.startswith(tuple(prompts)) for sample in samples)

    real, mixed = (
        r.take(np.flatnonzero(probed.stages == 1)) for r in (probed.rows, history.recombined)
    )
    real, mixed = (rows.items.reshape(20, -1) for rows in (real, mixed))
    assert np.array_equal(np.sort(real, axis=0), np.sort(mixed, axis=0))
    assert len({*map(tuple, real)} & {*map(tuple, mixed)}) <= 1


def test_every_follow_up_runs_and_shares_the_stages(phases, tmp_path, capsys):
    model = tiny.model()
    before = {name: weight.clone() for name, weight in model.network.state_dict().items()}
    follow_ups = {"repeat": 1, "longer": 3, "mix": 2, "self_report": True, "mixed_control": True}
    result = stethos.recency(model, stages=3, out=tmp_path, **follow_ups, **SMALL)

    assert phases == [2, 2, 2, 4, 2, 6, 8, 10]
    assert "Phases to train: 8" in capsys.readouterr().err
    assert (len(result.follow_ups), len(result.controls), len(result.templates)) == (4, 4, 4)
    assert len(result.balances) == 2
    assert result.token_map.cells[0][0] is None  # before the name
    assert result.token_map.cells[0][-1] is not None
    assert all(torch.equal(before[name], w) for name, w in model.network.state_dict().items())
    assert stethos.load_result(tmp_path).to_dict() == result.to_dict()


def test_a_run_resumes_from_its_last_whole_stage(phases, cache_folder, monkeypatch):
    model, plain = tiny.model(), Tuner.train
    whole = stethos.recency(model, stages=3, cache=False, **SMALL)
    assert not (cache_folder / "stages").exists()

    def interrupted(*arguments, **named):
        if len(phases) == 5:
            raise KeyboardInterrupt
        return plain(*arguments, **named)

    with monkeypatch.context() as patch:
        patch.setattr(Tuner, "train", interrupted)
        with pytest.raises(KeyboardInterrupt):
            stethos.recency(model, stages=3, **SMALL)
    latest = max((cache_folder / "stages").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    latest.write_bytes(latest.read_bytes()[:-4] + b"oops")

    resumed = stethos.recency(model, stages=3, **SMALL)
    assert len(phases) == 3 + 2 + 2  # the damaged second stage, and the third
    assert (resumed.losses, resumed.accuracy) == (whole.losses, whole.accuracy)


def test_samples_can_be_staged_and_an_adapter_trained_and_saved(tmp_path):
    folder = tiny.saved(tmp_path / "base", "llama")
    result = stethos.recency(folder, level="sample", lora=2, save_model=tmp_path / "new", **SMALL)
    assert (result.unit, result.stages) == ("samples", {"1": 240, "2": 240})
    old, new = (stethos.capture(m, ["Hi"]).layer(2) for m in (folder, tmp_path / "new"))
    assert not torch.allclose(old, new)
    with pytest.raises(stethos.InputError, match="in the way"):
        stethos.recency(folder, save_model=tmp_path / "new")


def test_an_adapter_trained_on_top_of_another_is_saved_with_it(tmp_path):
    texts = list(dict.fromkeys(tiny.sentences(400)))[:60]
    rows = {"text": texts, "stage": [k % 2 for k in range(60)]}
    options = {"lora": 2, "epochs": 2, "learning_rate": 0.05, "layers": [2]}
    base, first, second = tiny.saved(tmp_path / "base", "llama"), tmp_path / "1", tmp_path / "2"
    stethos.recency(base, rows, save_model=first, **options)
    trained = stethos.recency(first, rows, save_model=second, **options)
    read = stethos.recency(second, rows, base=first, layers=[2])
    np.testing.assert_allclose(read.cosines, trained.cosines, atol=1e-5)


def test_a_base_captured_on_other_rows_is_refused():
    model, texts = tiny.model(), list(dict.fromkeys(tiny.sentences(400)))[:60]
    after, before = (
        stethos.capture(model, {"text": rows, "stage": [0, 1] * 30})
        for rows in (texts, texts[::-1])
    )
    assert stethos.recency(after, base=after, layers=[1]).controls[0].lead.value == 0
    with pytest.raises(stethos.InputError, match="not the one that was captured"):
        stethos.recency(after, base=before)


def test_own_texts_are_trained_on_or_only_read_and_new_ones_are_placed(phases, tmp_path):
    model, texts = tiny.model(), list(dict.fromkeys(tiny.sentences(400)))[:120]
    rows = [
        {"text": f"{t} {'cat' if k % 2 else 'Rome'}", "stage": k % 2} for k, t in enumerate(texts)
    ]
    new = {"text": ["the good film was Rome", "the good film was cat"]}
    trained = stethos.recency(model, rows, epochs=2, place=new, save_model=tmp_path)
    assert len(phases) == 2
    assert [placed.nearest_stage for placed in trained.placed] == ["0", "1"]
    assert trained.verdict.code == "inconclusive"  # the last word gives the stage away

    read = stethos.recency(tmp_path, rows, base=model)
    assert len(phases) == 2
    assert (read.accuracy, read.layers) == (trained.accuracy, trained.layers)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stages": 1}, "--stages is from 2"),
        ({"stages": 6, "entities": 100}, "--entities is from 120"),
        ({"repeat": 3}, "--repeat is from 1 to 2"),
        ({"learning_rate": 0}, "--learning-rate"),
        ({"stage": "when"}, "for your own texts"),
        ({"start_token": False}, "for your own texts"),
        ({"level": "sample", "self_report": True}, "--level entity"),
        ({"layers": [9]}, "layers here are 0 to 3"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, cause, phases):
    with pytest.raises(stethos.InputError, match=cause):
        stethos.recency(tiny.model(), **options)
    assert not phases
