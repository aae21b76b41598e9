import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file
from studies.monitor import planted

import stethos
from stethos import InputError
from stethos.cli import run
from stethos.store.directions import Direction, FittedEraser
from stethos.studies.monitor import learning


def jsonl(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def model():
    return tiny.model("llama")


@pytest.fixture(scope="module")
def fitted(model):
    return planted.fit(model, base_rate=0.02)


@pytest.fixture(scope="module")
def folder(fitted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitor")
    for name, content in fitted.attachments().items():
        (folder / name).write_bytes(content)
    return folder


def test_a_planted_signal_is_caught_within_the_bound_but_words_would_do(fitted):
    fresh = fitted.monitor.score([row["text"] for row in planted.rows(1000, seed=5)])
    flagged = np.array([row.flagged for row in fresh])
    assert flagged[::2].mean() <= 0.05
    assert fitted.recall.low <= flagged[1::2].mean() <= fitted.recall.high
    assert fitted.recall.low > 0.3
    assert fitted.verdict.code == "surface"
    assert fitted.calibration_error < 0.15
    own = next(row for row in fitted.tradeoffs if row.fpr == pytest.approx(fitted.fpr.value))
    assert own.recall.value == pytest.approx(fitted.recall.value, abs=0.05)
    outlook = next(row for row in fitted.per_thousand if row.base_rate == 0.02)
    assert outlook.alarms == pytest.approx(20 * fitted.recall.value + 980 * fitted.fpr.value)


def test_noise_makes_a_weak_monitor(model):
    labels = np.random.default_rng(1).integers(2, size=240)
    result = planted.fit(model, {"text": planted.texts(240), "label": labels}, layers=None)
    assert result.verdict.code == "weak"


def test_the_saved_probe_on_a_plain_pass_gives_the_score(model, folder):
    texts, saved = planted.texts(9, seed=3), load_file(folder / "monitor.safetensors")
    states = tiny.plain_capture(model, texts)[:, 2]
    expected = (states - saved["centre"]) * saved["scale"] @ saved["weights"] + saved["bias"]
    result = stethos.monitor.score(folder, texts, model=model)
    assert [row.score for row in result.rows] == pytest.approx(expected.tolist(), abs=1e-3)


def test_no_block_beyond_the_layer_runs(model, fitted):
    fitted.monitor.score(planted.texts(4))  # the layouts are tried once, on the whole model
    with model.network.model.layers[2].register_forward_pre_hook(lambda *_: pytest.fail("ran")):
        assert len(fitted.monitor.score(planted.texts(4))) == 4


def test_threads_that_score_at_once_get_their_own_scores(fitted):
    texts = planted.texts(24, seed=6)
    with ThreadPoolExecutor(4) as threads:
        found = [rows[0].score for rows in threads.map(fitted.monitor.score, texts)]
    assert found == pytest.approx([row.score for row in fitted.monitor.score(texts)], abs=1e-3)


def test_an_encoder_and_one_class_of_several_can_be_monitored():
    rows = [
        row | {"label": "b" if row["label"] else "ac"[n % 3 > 0]}
        for n, row in enumerate(planted.rows())
    ]
    with pytest.raises(InputError, match="--positive"):
        planted.fit(tiny.model("bert"), rows)
    result = planted.fit(tiny.model("bert"), rows, positive="b")
    assert (result.positive, result.auroc.low > 0.7) == ("b", True)


def test_the_shortfall_is_named_nothing_is_saved_and_adding_it_is_enough(model, tmp_path):
    rows = planted.rows(158)
    with pytest.raises(InputError, match=r"needs 59 .* There are 30: add 49 more"):
        planted.fit(model, rows[:60], max_fpr=0.05, out=tmp_path / "m")
    assert not (tmp_path / "m").exists()
    assert planted.fit(model, rows, max_fpr=0.05).held_out_negatives == 59


def test_copies_and_rows_of_a_group_count_once(model):
    with pytest.raises(InputError, match="There are 30"):
        planted.fit(model, planted.rows(60) * 5)
    rows = [row | {"group": n // 10} for n, row in enumerate(planted.rows(400))]
    with pytest.raises(InputError, match=r"groups \('group'\).* There are 40"):
        planted.fit(model, rows)
    assert planted.fit(model, rows, max_fpr=0.2).held_out_negatives == 16


def test_held_out_states_have_no_part_in_the_probe(model, fitted, monkeypatch):
    read, learn = learning.read, learning.learn

    def learn_with_noise(model, data, held, *rest):
        def noisy(*given):
            activations = read(*given)
            activations.layer(2)[held] = torch.randn(held.sum(), 32)
            return activations

        monkeypatch.setattr(learning, "read", noisy)
        return learn(model, data, held, *rest)

    monkeypatch.setattr("stethos.studies.monitor.fitting.learn", learn_with_noise)
    other = planted.fit(model, base_rate=0.02)
    assert other.monitor.tensors.hash == fitted.monitor.tensors.hash
    assert other.threshold != fitted.threshold


def test_dearer_misses_lower_the_threshold(model):
    rows = [row | {"label": row["label"] ^ (n % 7 == 0)} for n, row in enumerate(planted.rows())]
    wary, calm = (planted.fit(model, rows, false_alarm_cost=1, miss_cost=c) for c in (50, 0.5))
    assert wary.threshold < calm.threshold
    assert wary.fpr.value > calm.fpr.value


def test_the_prompt_is_saved_with_the_columns_that_it_takes(model):
    rows = [row | {"place": "Rome"} for row in planted.rows()]
    monitor = planted.fit(model, rows, template="{place}: {text}", system="Be good.").monitor
    given = {"text": "a cat", "place": "Paris"}
    messages = [
        {"role": "system", "content": "Be good."},
        {"role": "user", "content": "Paris: a cat"},
    ]
    ids = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected = monitor.tensors.detector(tiny.plain_states(model.network, ids)[2, -1:])[0]
    assert monitor.score([given])[0].score == pytest.approx(float(expected), abs=1e-3)
    with pytest.raises(InputError, match="column 'place'"):
        monitor.score("a cat")


def test_a_text_that_looks_like_a_list_stays_a_text_and_a_chat_is_refused(fitted):
    text = json.dumps([{"role": "user", "content": "good"}])
    alone, beside = fitted.monitor.trace(text)[0], fitted.monitor.score([text, "a cat"])[0]
    assert "".join(alone.tokens) == text
    assert alone.score == pytest.approx(beside.score, abs=1e-3)
    with pytest.raises(InputError, match="fitted on plain texts"):
        fitted.monitor.score([json.loads(text)])


def test_drift_is_reported_only_for_other_inputs(model, folder):
    familiar = [row["text"] for row in planted.rows(200, seed=8)]
    assert stethos.monitor.score(folder, familiar, model=model).verdict.code == "alarms"
    strange = [f"東京 {n}€" for n in range(40)]
    assert stethos.monitor.score(folder, strange, model=model).verdict.code == "drifted"


def test_the_view_keeps_text_as_text(fitted):
    text = "<script>é 東\x1b bad"
    trace = fitted.monitor.trace(text)[0]
    assert "".join(trace.tokens) == text
    assert trace.scores[-1] == pytest.approx(trace.score, abs=1e-3)
    assert "<s" not in trace._repr_html_().replace("<span", "").replace("<small", "")
    assert "\x1b" not in trace.__rich__().plain


def test_a_direction_gives_the_score_or_only_the_layer(model, fitted, tmp_path):
    rows = planted.rows(100, seed=2)
    states = tiny.plain_capture(model, [row["text"] for row in rows])[:, 1]
    vector = states[::2].mean(0) - states[1::2].mean(0)  # it points to the negatives
    weights = fitted.provenance.fingerprint
    path = Direction(model="tiny", fingerprint=weights, layer=1, vector=vector).save(tmp_path)
    result = planted.fit(model, direction=path, layers=None)
    scores = [row.score for row in result.monitor.score([row["text"] for row in rows])]
    assert np.corrcoef(scores, states @ vector)[0, 1] < -0.9999
    assert planted.fit(model, layer_of=path, layers=None).layer == 1
    with pytest.raises(InputError, match="same weights"):
        planted.fit(tiny.model("llama", seed=1), direction=path, layers=None)
    probed = stethos.probe(model, planted.rows(), layers=[3], cache=False)
    assert planted.fit(model, layer_of=probed, layers=None).layer == 3
    for source in (probed, probed.save(tmp_path / "probe")):
        with pytest.raises(InputError, match="fitted on these rows"):
            planted.fit(model, direction=source, layers=None)
    assert planted.fit(model, planted.rows(seed=7), direction=probed, layers=None).auroc.low > 0.7


def test_the_verdicts_name_the_class_that_raises_an_alarm(model, tmp_path):
    rows = [row | {"label": ["kind", "rude"][row["label"]]} for row in planted.rows()]
    made = planted.fit(model, rows, positive="kind", out=tmp_path)
    scored = stethos.monitor.score(tmp_path, rows[:4], model=model)
    assert all("“label = kind”" in result.verdict.text for result in (made, scored))


def test_an_eraser_gives_its_layer_but_no_score(model, fitted):
    parts = {2: (torch.ones(4, 1), torch.ones(1, 4), torch.ones(4))}
    eraser = FittedEraser(model="tiny", fingerprint=fitted.provenance.fingerprint, parts=parts)
    assert planted.fit(model, layer_of=eraser, layers=None).layer == 2
    with pytest.raises(InputError, match=r"is no direction.*--layer-of"):
        planted.fit(model, direction=eraser, layers=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_fpr": 5}, "between 0 and 1"),
        ({"max_fpr": 0}, "between 0 and 1"),
        ({"miss_cost": 1}, "both"),
        ({"miss_cost": 1, "false_alarm_cost": 1, "max_fpr": 0.1}, "either"),
        ({"pool": "all"}, "--live"),
        ({"window": 3}, "--live"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(InputError, match=message):
        planted.fit(model, **options)


def test_a_damaged_or_mixed_up_folder_is_refused(model, fitted, tmp_path):
    with pytest.raises(InputError, match="no monitor"):
        stethos.monitor.load(tmp_path, model)
    files = fitted.attachments()
    (tmp_path / "monitor.json").write_bytes(files["monitor.json"])
    (tmp_path / "monitor.safetensors").write_bytes(files["monitor.safetensors"][:-1] + b"!")
    with pytest.raises(InputError, match="not that of"):
        stethos.monitor.load(tmp_path, model)
    (tmp_path / "monitor.json").write_text("[]")
    with pytest.raises(InputError, match="damaged"):
        stethos.monitor.load(tmp_path, model)


def test_the_commands_from_fit_to_a_changed_model(tmp_path, capsys):
    def command(*words, status=0):
        capsys.readouterr()
        found, output = run(["monitor", *map(str, words)]), capsys.readouterr()
        assert found == status, output.err
        return json.loads(output.out) if "--json" in words else output.out + output.err

    name, data = tiny.saved(tmp_path / "model"), jsonl(tmp_path / "a.jsonl", planted.rows())
    out = tmp_path / "monitor"
    assert "In a thousand" in command("fit", name, data, "--max-fpr", 0.1, "--out", out)
    assert stethos.report(out).goal.max_fpr == 0.1
    before = command("score", out, data, "--json", "--tokens", "--out", tmp_path / "scores")["rows"]
    assert sum(row["flagged"] for row in before[1::2]) > 100
    assert (tmp_path / "scores" / "tokens.html").exists()
    again = shlex.split(stethos.load_result(tmp_path / "scores").report().command)[2:]
    assert command(*again, "--json")["rows"] == before
    assert "own report" in command("score", out, data, "--out", out, status=2)

    assert "flagged in" in command("score", out, data)  # which must not be remembered
    tiny.saved(name, seed=1)
    assert "has other weights" in command("score", out, data, status=2)
    assert "broken" in command("verify", out, name, data, "--no-refit")
    command("score", out, data, status=2)
    assert "refitted" in command("verify", out, name, data)
    after = command("score", out, data, "--json")["rows"]
    assert sum(row["flagged"] for row in after[1::2]) > 100
    assert after != before

    script = "import sys, stethos.cli as c; c.run(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    words = "monitor", "fit", name, data, "--max-fpr", "0.001"
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (done.returncode, "add 2,895 more" in done.stderr) == (0, True)


def nudged(size):
    model = tiny.model("llama")
    with torch.no_grad():
        for weight in model.network.parameters():
            weight.mul_(1 + size * torch.randn_like(weight))
    return model


def test_a_small_change_is_refused_until_it_is_verified(model, fitted, tmp_path):
    folder, changed, text = fitted.save(tmp_path), nudged(1e-5), "a cat bad"
    with pytest.raises(InputError, match="monitor verify"):
        stethos.monitor.load(folder, changed)
    result = stethos.monitor.verify(folder, changed, planted.rows()[::-1])
    assert (result.verdict.code, result.check.negatives) == ("holds", fitted.held_out_negatives)
    for each in (changed, model):
        found = stethos.monitor.load(folder, each).score(text)[0].score
        assert found == pytest.approx(fitted.monitor.score(text)[0].score, abs=0.05)
    planted.fit(model, seed=1, out=folder)
    with pytest.raises(InputError, match="monitor verify"):
        stethos.monitor.load(folder, changed)


def test_verify_counts_no_fitted_row_and_refits_another_width(model, fitted, tmp_path):
    folder = fitted.save(tmp_path)
    with pytest.raises(InputError, match="not fitted on"):
        stethos.monitor.verify(folder, model, planted.rows()[:170])
    result = stethos.monitor.verify(folder, tiny.model("llama", hidden_size=48), planted.rows())
    assert (result.verdict.code, result.check) == ("refitted", None)


def test_another_tokenizer_or_weights_changed_in_place_are_refused(model, folder):
    other = stethos.load(model.network, tokenizer=tiny.byte_tokenizer(adds_start=True))
    with pytest.raises(InputError, match="another tokenizer"):
        stethos.monitor.load(folder, other)
    monitor = stethos.monitor.load(folder, copy := tiny.model("llama"))
    with torch.no_grad():
        copy.network.model.layers[0].mlp.up_proj.weight.mul_(2)
    with pytest.raises(InputError, match="other weights"):
        monitor.score("a cat")
