"""Ablations, tasks and surveys on tiny models, against hooks on one row at a time."""

import json

import numpy as np
import pytest
import tiny
import torch
from scipy.stats import wilcoxon

import stethos
from stethos.cli import run
from stethos.methods.geometry.zones import Zone
from stethos.store.directions import Direction
from stethos.studies.geometry import ablation, mapping, procedure, summary


def rows(pairs=40, words=("good", "bad")):
    return [
        {"text": f"{start} {word} is", "label": 1 - k, "pair": pair}
        | {"correct": f" {word}", "wrong": f" {words[1 - k]}"}
        for pair, start in enumerate(list(dict.fromkeys(tiny.sentences(3 * pairs)))[:pairs])
        for k, word in enumerate(words)
    ]


def separation(states, labels):
    one, other = states[labels == 1], states[labels == 0]
    return float(
        (one.mean(0) - other.mean(0)).norm() / ((one.var(0) + other.var(0)).sum() / 2).sqrt()
    )


def by_hooks(model, texts, cuts, pool="last"):
    """Each layer's states and the next token's log-probabilities, with (unit, sites) removed."""
    network = model.network
    blocks = next(m for m in network.base_model.modules() if isinstance(m, torch.nn.ModuleList))

    def removing(unit):
        def hook(_, __, output):
            states = (output[0] if isinstance(output, tuple) else output)[:, int(model.causal) :]
            states -= (states @ unit.to(states))[..., None] * unit.to(states)

        return hook

    hooks = [blocks[k - 1].register_forward_hook(removing(u)) for u, sites in cuts for k in sites]
    states = tiny.plain_capture(model, texts, pool)
    with torch.no_grad():
        ids = [[0, *model.tokenizer(text)["input_ids"]] for text in texts]
        logits = [network(torch.tensor([row], device=network.device)).logits[0, -1] for row in ids]
    for hook in hooks:
        hook.remove()
    return states, torch.stack(logits).log_softmax(1).cpu()


@pytest.fixture
def held(monkeypatch):
    """Fixes the split: the last 16 of 40 pairs are judged."""
    monkeypatch.setattr(procedure, "held_out", lambda data, *_: np.arange(len(data)) >= 48)
    return slice(48, None)


def fitted_units(model, data, pool="last"):
    states = tiny.plain_capture(model, [row["text"] for row in data[:48]], pool)
    return torch.nn.functional.normalize(states[0::2].mean(0) - states[1::2].mean(0), dim=1)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_ablations_are_fitted_on_some_rows_and_scored_on_others(architecture, held):
    model, data = tiny.model(architecture, num_hidden_layers=6), rows()
    result = stethos.geometry(model, data, controls=2, correct="correct", wrong="wrong")
    units, texts = fitted_units(model, data), [row["text"] for row in data[held]]
    labels = torch.tensor([row["label"] for row in data[held]])
    right, wrong = (
        torch.tensor([model.tokenizer(row[key])["input_ids"] for row in data[held]])
        for key in ("correct", "wrong")
    )
    clean, before = by_hooks(model, texts, [])
    for name in ("handoff", "peak", "last"):
        arm = result.ablation.arms[name]
        states, after = by_hooks(model, texts, [(units[arm.probe_layer], arm.sites)])
        retained = separation(states[:, -1], labels) / separation(clean[:, -1], labels)
        assert arm.retained.ablated.value == pytest.approx(retained, abs=1e-3)
        divergence = (before.exp() * (before - after)).sum(1).mean()
        assert arm.divergence.ablated.value == pytest.approx(float(divergence), abs=1e-3)
        prefers = (after.gather(1, right) > after.gather(1, wrong)).float().mean()
        assert arm.task.ablated.value == pytest.approx(float(prefers))
        assert arm.at_readout == (6 in arm.sites)
    for name in ("random", "shuffled"):
        control = result.ablation.arms[name]
        assert control.sites == result.ablation.arms["handoff"].sites
        assert control.retained.p_value in (1 / 3, 2 / 3, 1)


def test_an_encoders_mean_is_ablated_a_few_texts_at_a_time(held, monkeypatch):
    monkeypatch.setattr(ablation, "_VALUES_AT_ONCE", 20_000)
    model, data = tiny.model("bert"), rows()
    arm = stethos.geometry(model, data, controls=1).ablation.arms["late"]
    states = stethos.capture(model, [row["text"] for row in data]).values
    unit = (states[:48:2] - states[1:48:2]).mean(0)[arm.probe_layer]
    with stethos.edit(model, erase=unit, layer=arm.probe_layer):
        edited = stethos.capture(model, [row["text"] for row in data[held]]).values
    labels = torch.tensor([1, 0] * 16)
    retained = separation(edited[:, -1], labels) / separation(states[held, -1], labels)
    assert arm.sites == [arm.probe_layer]
    assert arm.retained.ablated.value == pytest.approx(retained, abs=1e-3)


def test_the_relay_reads_the_deepest_handoff(held, monkeypatch):

    two = [Zone(1, 1, 2, 1, 2, 2, True, 1), Zone(3, 3, 6, 2, 4, 4, True, 3)]
    monkeypatch.setattr(mapping, "zones", lambda *_, **__: two)
    model, data = tiny.model("llama", num_hidden_layers=6), rows()
    found = stethos.geometry(model, data, controls=1).ablation
    assert [subset.handoffs for subset in found.relay] == [[2], [4], [2, 4]]
    units, texts = fitted_units(model, data), [row["text"] for row in data[held]]
    cuts, labels = [(units[2], [2, 3]), (units[4], [4, 5])], torch.tensor([1, 0] * 16)
    clean, first, both = (by_hooks(model, texts, cuts[:count])[0] for count in range(3))
    lost = 1 - separation(first[:, 4], labels) / separation(clean[:, 4], labels)
    assert found.relay[0].cross_disruption.value == pytest.approx(lost, abs=1e-3)
    assert found.relays == (lost > 0.05 and found.relay[0].cross_disruption.low > 0)
    retained = separation(both[:, 6], labels) / separation(clean[:, 6], labels)
    assert found.relay[2].retained.value == pytest.approx(retained, abs=1e-3)
    assert found.relay[2].cross_disruption is None


def test_ablating_where_the_score_is_read_is_no_evidence():
    result = stethos.geometry(tiny.model(), rows(), rule="library", in_sample=True, controls=1)
    last = result.in_sample.arms["last"]
    assert last.at_readout
    assert last.retained.ablated.value == pytest.approx(0, abs=1e-4)
    assert result.ablation.arms["last"].retained.ablated.value > 0.05
    assert result.ablation.arms["handoff"].at_readout
    assert "no evidence" in result.report().blocks[1].text


def test_a_task_may_be_other_data_or_a_function():
    model, data, seen = tiny.model(), rows(), []
    task = [{"prompt": f"the {w}", "correct": " runs", "wrong": " run"} for w in ("cat", "dog")]
    assert stethos.geometry(model, data, task=task, controls=1).ablation.arms["peak"].task

    def size(network, given):
        seen.append(given)
        ids = torch.tensor([[0, 5, 6]], device=network.device)
        return [network(ids).logits.norm()] * len(given)

    found = stethos.geometry(model, data, behaviour=size, controls=1).ablation
    assert len(seen[0]) == found.judged_rows == 32
    assert found.arms["handoff"].task.ablated.value != found.clean_task.value


def test_other_studies_take_the_settled_probe(tmp_path):
    model, data = tiny.model(), rows()
    result = stethos.geometry(model, data, ablate=False, out=tmp_path)
    assert result.ablation is None
    saved = Direction.load(tmp_path)
    assert torch.equal(saved.vector, stethos.load_result(tmp_path).direction.vector)
    assert Direction.load(tmp_path / "peak-direction.safetensors").layer == result.zone.peak
    for source in ({"eraser": tmp_path}, {"layer_of": result}):
        erased = stethos.erase(model, data, controls=1, **source)
        assert [row.layer for row in erased.layers] == [result.zone.handoff]
    steered = stethos.steer(model, data, direction=tmp_path, controls=1)
    assert torch.equal(steered.direction.vector, saved.vector)
    others = [row | {"text": f"Hi {row['text']}"} for row in rows(200)]
    assert stethos.monitor.fit(model, others, direction=result, max_fpr=0.2).layer == saved.layer
    with pytest.raises(stethos.InputError, match="Fit it again"):
        stethos.erase(tiny.model(seed=1), data, eraser=tmp_path)


def test_a_survey_resumes_and_sums_up(tmp_path, monkeypatch, capsys):
    models = [tiny.saved(tmp_path / name, name) for name in ("gpt2", "llama")]
    (folder := tmp_path / "concepts").mkdir()
    for name, words in {"mood": ("good", "bad"), "pet": ("cat", "dog")}.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows(24, words))))
    command = ["geometry", models[0], str(folder), "--other", models[1], "--controls", "1"]
    command += ["--out", str(tmp_path / "out")]
    mapped, real = [], procedure.run

    def interrupted_once(request, model):
        mapped.append(request.name)
        if len(mapped) == 3:
            raise KeyboardInterrupt
        return real(request, model)

    monkeypatch.setattr(procedure, "run", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        stethos.geometry(models[0], str(folder), other=models[1], controls=1)
    assert run(command) == 0
    alone = stethos.geometry(models[1], str(folder / "pet.jsonl"), controls=1)
    assert mapped == ["mood", "pet", "mood", "mood", "pet"]
    survey = stethos.load_result(tmp_path / "out")
    assert "4 of 4" in capsys.readouterr().out
    assert [cell.attention for cell in survey.cells] == ["multi-head"] * 2 + ["grouped-query"] * 2
    assert survey.cells[3].ablation == alone.ablation
    assert survey.concepts[1].handoff_depth == np.mean([c.handoff / 3 for c in survey.cells[1::2]])
    assert len(survey.to_frame()["retained_peak"]) == 4


def test_wins_and_the_wilcoxon_test_are_over_models():
    data = [row | {"kind": kind} for kind in "ab" for row in rows(24)]
    cell = stethos.geometry(tiny.model(), data, concept="kind", controls=1).cells[0]

    def with_gain(model, gain, at_readout=False):
        content = cell.model_dump() | {"model": str(model), "attention": "xy"[model % 2]}
        arms = content["ablation"]["arms"]
        arms["peak"]["retained"]["gain"]["value"], arms["handoff"]["at_readout"] = gain, at_readout
        return type(cell).model_validate(content)

    gains = np.random.default_rng(0).normal(0.1, 0.1, (8, 3))
    cells = [with_gain(model, gain) for model, own in enumerate(gains) for gain in own]
    cells += [with_gain(0, 0), with_gain(0, 9, at_readout=True)]  # a tie, and no evidence
    whole, even, _ = (
        c for c in summary.contests(cells) if (c.rival, c.measure) == ("peak", "retained")
    )
    assert (whole.cells, whole.wins, whole.models) == (24, (gains > 0).sum(), 8)
    assert whole.p_value == pytest.approx(wilcoxon(gains.mean(1)).pvalue)
    assert (even.attention, even.gain) == ("x", pytest.approx(gains[::2].mean()))


def test_two_columns_are_pairs_and_every_chart_is_drawn(tmp_path):
    texts = [row["text"] for row in rows()]
    data = {"fine": texts[::2], "poor": texts[1::2]}
    result = stethos.geometry(
        tiny.model(), data, text="fine", contrast="poor", controls=1, out=tmp_path, figures="svg"
    )
    assert result.classes == ["poor", "fine"]
    drawn = {file.stem.removeprefix("stethos-") for file in tmp_path.glob("*.svg")}
    assert drawn >= {"separation", "velocity", "cosines", "path", "ablations", "divergence"}
