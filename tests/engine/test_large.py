"""Models and jobs that strain the machine, with the machine made to look small."""

import pytest
import tiny
import torch
import transformers

import stethos
from stethos.engine import loading, placing
from stethos.methods.probes import linear
from stethos.store import room, steps
from stethos.workflows.sweep import Sweep

TEXTS = [f"{text} {number}" for number, text in enumerate(tiny.sentences(60))]
GB = 10**9


@pytest.fixture
def gpus(monkeypatch):
    """Eight, with 80 GB free on each, beside 500 GB of memory."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (80 * GB, 80 * GB))
    monkeypatch.setattr(placing, "memory_bytes", lambda: 500 * GB)
    for name, value in {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))


def test_a_70b_model_is_sized_without_its_weights_and_takes_its_processs_gpus(gpus):
    config = transformers.LlamaConfig(
        vocab_size=128_256,
        hidden_size=8192,
        intermediate_size=28_672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
        dtype="bfloat16",
    )
    size = placing.weight_bytes(transformers.LlamaForCausalLM, config, "auto")
    assert size == 2 * 70_553_706_496
    spread = placing.placement("it", size, None)
    assert (spread["device_map"], list(spread["max_memory"])) == ("auto", [4, 5, 6, 7, "cpu"])
    assert placing.placement("it", 16 * GB, None) == {"device_map": torch.device("cuda:4")}
    with pytest.raises(stethos.InputError, match="more GPUs a process"):
        placing.placement("it", 800 * GB, None)


def test_weights_that_cannot_fit_are_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(placing, "memory_bytes", lambda: 200_000)
    folder = tiny.saved(tmp_path)
    with pytest.raises(stethos.InputError, match="--dtype bfloat16"):
        stethos.capture(folder, TEXTS, device="cpu")
    assert len(stethos.capture(folder, TEXTS, device="cpu", dtype="bfloat16")) == 60


@pytest.mark.parametrize(
    ("lacking", "remedy"), [("memory", "fewer rows"), ("disk", "TMPDIR"), ("cache", "CACHE_GB")]
)
def test_activations_that_cannot_fit_are_refused_before_the_weights_are_read(
    tmp_path, monkeypatch, lacking, remedy
):
    folder = tiny.saved(tmp_path)
    monkeypatch.setattr(loading, "_read_weights", lambda *_: pytest.fail("read the weights"))
    monkeypatch.setattr(room, "MOST_BYTES_IN_MEMORY", 0)
    if lacking == "memory":
        monkeypatch.setattr(room, "memory_bytes", lambda: 10_000)
    elif lacking == "disk":
        usage = room.shutil.disk_usage(tmp_path)._replace(free=10_000)
        monkeypatch.setattr(room.shutil, "disk_usage", lambda _: usage)
    else:
        for name, value in {"RANK": "0", "WORLD_SIZE": "2", "STETHOS_CACHE_GB": "1e-5"}.items():
            monkeypatch.setenv(name, value)
    with pytest.raises(stethos.InputError, match=remedy):
        stethos.capture(folder, TEXTS)


def test_generation_goes_on_in_smaller_waves_when_memory_runs_out():
    model = tiny.model()

    def tokens():
        found = stethos.generate(model, TEXTS, temperature=1, max_tokens=4, cache=False)
        return [row[0].tokens for row in found]

    def cramped(_, inputs):
        if inputs[0].shape[1] > most:
            raise torch.OutOfMemoryError

    expected, most = tokens(), 100
    model.network.transformer.h[-1].register_forward_pre_hook(cramped)
    assert tokens() == expected
    most = 0
    with pytest.raises(stethos.InputError, match="The memory ran out"):
        stethos.capture(model, TEXTS)


def test_an_interrupted_probe_fits_only_the_layers_that_are_left(jobs, monkeypatch):
    monkeypatch.setattr(steps, "LEAST_SECONDS", 0)
    (_, model, rows, *_), fitted, plain = jobs.words("probe"), [], Sweep.outcome

    def outcome(sweep, features):
        if sweep.probe is linear.LOGISTIC:
            fitted.append(features)
            if len(fitted) == 3:
                raise KeyboardInterrupt
        return plain(sweep, features)

    expected = stethos.probe(model, rows, label="plural", cache=False)
    monkeypatch.setattr(Sweep, "outcome", outcome)
    with pytest.raises(KeyboardInterrupt):
        stethos.probe(model, rows, label="plural")
    assert stethos.probe(model, rows, label="plural").to_dict() == expected.to_dict()
    assert len(fitted) == 4 + 1


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_a_quantised_checkpoint_is_read_as_it_computes(tmp_path, bits):
    pytest.importorskip("bitsandbytes")
    tiny.network("llama", hidden_size=64, intermediate_size=128, head_dim=32).save_pretrained(
        tmp_path
    )
    settings = transformers.BitsAndBytesConfig(**{bits: True})
    load = transformers.AutoModelForCausalLM.from_pretrained
    load(tmp_path, quantization_config=settings).save_pretrained(folder := tmp_path / "small")
    tiny.tokenizer().save_pretrained(folder)
    model = stethos.load(folder)
    found = stethos.capture(model, TEXTS).values
    assert stethos.generate(model, TEXTS[:3], max_tokens=3)[0][0].logprobs
    rows = [{"text": text, "label": "cat" in text} for text in TEXTS]
    assert stethos.erase(model, rows, layers=[2], controls=1).layers
    assert tiny.relative_error(found, tiny.plain_capture(model, TEXTS)) < 0.05


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_the_size_of_any_architecture_is_known_beforehand(architecture):
    network = tiny.network(architecture)
    size = placing.weight_bytes(type(network), network.config, torch.float32)
    assert size == pytest.approx(sum(weight.nbytes for weight in network.parameters()), rel=0.05)
