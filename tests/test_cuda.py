"""The GPU's answers against the CPU's. STETHOS_TEST_DEVICE names another device, such as mps."""

import os

import numpy as np
import pytest
import tiny
import torch
import transformers
from jobs import COMMANDS, differences
from studies.monitor import planted

import stethos
from stethos.engine import placing
from stethos.engine.planning import best_layout
from stethos.engine.stack import Stack

GPU = os.environ.get("STETHOS_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else None)
pytestmark = pytest.mark.skipif(not GPU, reason="needs a CUDA device")
TEXTS = ["the cat runs " * 4 + text for text in tiny.sentences(200)]
MEASURES = ["cka", "cka_biased", "cka_rbf", "procrustes", "svcca", "pwcca", "rsa", "mutual_knn"]


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
@pytest.mark.parametrize("pool", ["last", "mean"])
def test_capture_equals_a_plain_pass_on_the_cpu(architecture, pool):
    model = tiny.model(architecture)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = stethos.capture(model, TEXTS, pool=pool, device=GPU).values
    assert tiny.relative_error(found[:20], tiny.plain_capture(model, TEXTS[:20], pool)) < 1e-4


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen3", "bloom", "lfm2"])
def test_bfloat16_takes_the_same_layout_and_rounds_no_worse_than_a_plain_pass(architecture):
    exact = tiny.plain_capture(tiny.model(architecture), TEXTS[:40])
    model = stethos.load(tiny.model(architecture), device=GPU, dtype="bfloat16")
    found = stethos.capture(model, TEXTS).values[:40]
    assert best_layout(Stack.of(model)) == tiny.ARCHITECTURES[architecture][1]
    assert (found - exact).norm() < 1.5 * (tiny.plain_capture(model, TEXTS[:40]) - exact).norm()


@pytest.mark.parametrize("method", ["logistic", "mean-difference", "mlp", "attention"])
def test_each_probe_agrees_with_the_cpus(method):
    data = {"text": TEXTS, "label": [len(text) % 3 for text in TEXTS]}
    model = tiny.model(hidden_size=320)
    cpu, gpu = (
        stethos.probe(model, data, method=method, device=d, test=data) for d in ("cpu", GPU)
    )
    for ours, theirs in zip(gpu.layers, cpu.layers, strict=True):
        assert ours.auroc.value == pytest.approx(theirs.auroc.value, abs=0.02)


def test_ccs_agrees_with_the_cpus():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=300)
    first, second = random.normal(size=(2, 300, 3, 32))
    first[:, 1], second[:, 1] = first[:, 1] + truth[:, None], second[:, 1] - truth[:, None]
    cpu, gpu = (
        stethos.ccs(first, {"label": truth}, contrast=second, device=d) for d in ("cpu", GPU)
    )
    assert gpu.accuracy.value == pytest.approx(cpu.accuracy.value, abs=0.01)
    assert gpu.best_layer == cpu.best_layer == 1


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("rows", "width"), [(300, 24), (120, 100)])
def test_similarity_agrees_with_the_cpus(measure, rows, width):
    torch.manual_seed(0)
    xs = torch.randn(rows, 3, width)
    ys = xs @ torch.randn(width, width) + torch.randn(rows, 3, width) + 100
    found = stethos.similarity_map(xs.to(GPU), ys.to(GPU), measure)
    assert found == pytest.approx(stethos.similarity_map(xs, ys, measure), abs=2e-3)


@pytest.mark.parametrize("study", COMMANDS)
def test_each_study_agrees_with_the_cpus(jobs, tmp_path, study):
    """Rounding may tip a row or a tie, so a few of the values may differ."""
    cpu, gpu = (jobs.run(study, tmp_path / d, "--device", d, "--no-cache") for d in ("cpu", GPU))
    assert gpu["/verdict/code"] == cpu["/verdict/code"]
    apart = differences(gpu, cpu, 0.02)
    assert len(apart) <= 2 + len(cpu) // 20, apart


@pytest.mark.parametrize("study", [name for name in COMMANDS if name != "monitor score"])
def test_each_study_runs_in_bfloat16(jobs, tmp_path, study):
    exact, half = (
        jobs.run(study, tmp_path / dtype, "--device", GPU, "--dtype", dtype)
        for dtype in ("float32", "bfloat16")
    )
    assert half["/verdict/code"] == exact["/verdict/code"]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2", "bloom", "lfm2", "t5"])
def test_generation_draws_the_cpus_tokens(architecture):
    cpu = tiny.model(architecture)
    theirs, ours = (
        [
            s
            for row in stethos.generate(m, TEXTS[:10], temperature=[0, 0.8, 1], max_tokens=6)
            for s in row
        ]
        for m in (cpu, stethos.load(cpu, device=GPU))
    )
    assert [sample.tokens for sample in ours] == [sample.tokens for sample in theirs]
    for found, expected in zip(ours, theirs, strict=True):
        assert found.logprobs == pytest.approx(expected.logprobs, abs=2e-3)


@pytest.mark.parametrize("kind", ["add", "erase"])
def test_an_edit_changes_the_logits_as_on_the_cpu(kind):
    cpu, ids, vector = tiny.model("llama"), torch.tensor([[0, 7, 9, 11]]), torch.randn(32)
    logits = []
    for model in (cpu, stethos.load(cpu, device=GPU)):
        with stethos.edit(model, **{kind: vector}, layer=2) as network, torch.no_grad():
            logits.append(network(ids.to(network.device)).logits.cpu())
    assert torch.allclose(*logits, atol=1e-3)
    assert not torch.allclose(logits[0], cpu.network(ids).logits, atol=1e-2)


@pytest.mark.parametrize("stop", [False, True])
def test_a_live_monitor_scores_as_an_offline_pass_does(stop):
    model = stethos.load(tiny.model("llama"), device=GPU)
    monitor = planted.fit(model, planted.chats(160), live=True, window=3).monitor
    inputs = monitor.prompts("a good film")
    with stethos.monitor.watch(monitor, stop=stop) as watched:
        model.network.generate(**inputs, max_new_tokens=6)
    (found,) = watched.generations
    replayed = monitor.replay(inputs["input_ids"][0], found.tokens)
    assert found.traces[0].scores == pytest.approx(replayed.scores, abs=5e-3)


@pytest.mark.parametrize("rest", ["cpu", "disk", "cuda:1"])
def test_a_model_spread_over_devices_gives_the_cpus_answers(jobs, tmp_path, rest):
    if rest == "cuda:1" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    parts = ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.1"]
    places = dict.fromkeys(parts, GPU)
    places |= dict.fromkeys(["model.layers.2", "model.norm", "lm_head"], rest)
    folder = jobs.folder / "other"
    network = transformers.AutoModelForCausalLM.from_pretrained(
        folder, device_map=places, offload_folder=tmp_path
    )
    models = stethos.load(network), stethos.load(folder, device="cpu")
    assert tiny.relative_error(*(stethos.capture(m, TEXTS).values for m in models)) < 1e-4
    ours, theirs = (stethos.generate(m, TEXTS[:5], max_tokens=4) for m in models)
    assert [row[0].tokens for row in ours] == [row[0].tokens for row in theirs]
    rows = jobs.words("erase")[2]
    ours, theirs = (stethos.erase(m, rows, label="plural", controls=1) for m in models)
    assert ours.clean.value == pytest.approx(theirs.clean.value, abs=0.02)
    for found, expected in zip(ours.layers, theirs.layers, strict=True):
        assert found.erased.value == pytest.approx(expected.erased.value, abs=0.04)


@pytest.mark.skipif(GPU != "cuda", reason="needs CUDA")
def test_a_model_that_outgrows_the_gpus_spills_into_memory(tmp_path, monkeypatch):
    network = tiny.network("llama", num_hidden_layers=12, initializer_range=0.05)
    network.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    monkeypatch.setattr(placing, "_room", lambda _: 250_000 // torch.cuda.device_count())
    models = stethos.load(tmp_path), stethos.load(tmp_path, device="cpu")
    assert tiny.relative_error(*(stethos.capture(m, TEXTS).values for m in models)) < 1e-3
    assert {0, "cpu"} <= set(models[0].network.hf_device_map.values())


@pytest.mark.skipif(GPU != "cuda", reason="needs CUDA's memory limit")
@pytest.mark.parametrize("work", ["capture", "generate"])
def test_work_shrinks_to_fit_the_memory(work):
    model = stethos.load(tiny.model("llama", hidden_size=512, intermediate_size=8192), device=GPU)
    texts = [f"{n} {text}" for n, text in enumerate(tiny.sentences(2000, longest=60))]

    def run():
        if work == "capture":
            return stethos.capture(model, texts, cache=False).values.flatten(1)
        samples = stethos.generate(model, texts, max_tokens=1, cache=False)
        return torch.tensor([row[0].logprobs or [-1.0] for row in samples])

    expected = run()
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    room = torch.cuda.memory_reserved() + (400 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = run()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert tiny.relative_error(found, expected) < 1e-3
