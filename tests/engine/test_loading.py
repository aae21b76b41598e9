import json

import huggingface_hub
import pytest
import tiny
import torch

import stethos


def test_a_half_precision_checkpoint_runs_in_float32_on_a_cpu(tmp_path):
    tiny.saved(tmp_path)
    tiny.network().bfloat16().save_pretrained(tmp_path)
    assert stethos.load(tmp_path, device="cpu").network.dtype == torch.float32
    assert stethos.load(tmp_path, dtype="bfloat16").network.dtype == torch.bfloat16


def test_a_model_in_memory_is_copied_rather_than_converted():
    network = tiny.network()
    model = stethos.load(network, tokenizer=tiny.tokenizer(), dtype=torch.bfloat16)
    assert (model.network.dtype, network.dtype) == (torch.bfloat16, torch.float32)
    assert stethos.load(network, tokenizer=tiny.tokenizer(), device="cpu").network is network


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "could not be loaded"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "could not be loaded"),
        (lambda folder: [path.unlink() for path in folder.glob("tok*")], "tokenizer"),
        (lambda folder: change_config(folder, n_layer=4), "lacks 12 weights"),
        (lambda folder: change_config(folder, model_type="new"), "could not be loaded"),
        (
            lambda folder: change_config(folder, model_type="new", auto_map={"AutoConfig": "a.B"}),
            "--trust-remote-code",
        ),
    ],
)
def test_a_broken_folder_gets_one_line(tmp_path, spoil, message):
    tiny.saved(tmp_path)
    spoil(tmp_path)
    with pytest.raises(stethos.InputError, match=message) as caught:
        stethos.capture(tmp_path, ["a cat"])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"device": "gpu"}, "no device 'gpu'"), ({"dtype": "int3"}, "--dtype is one of")],
)
def test_an_unknown_device_or_type_is_named(tmp_path, options, message):
    with pytest.raises(stethos.InputError, match=message):
        stethos.load(tiny.saved(tmp_path), **options)


def test_a_name_that_is_no_model_is_refused():
    with pytest.raises(stethos.InputError, match=r"No model '\./no/such/folder'"):
        stethos.load("./no/such/folder")


def test_a_revision_picks_its_own_weights(tmp_path, monkeypatch):
    """The hub's cache is laid out by hand, with two branches of one model."""
    repository = tmp_path / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    for seed, branch in enumerate(["main", "step1"]):
        tiny.saved(repository / "snapshots" / (commit := str(seed) * 40), seed=seed)
        (repository / "refs" / branch).write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for seed, revision in enumerate([None, "step1"]):
        found = stethos.capture("someone/tiny", ["a cat"], revision=revision).values
        assert (
            tiny.relative_error(found, tiny.plain_capture(tiny.model(seed=seed), ["a cat"])) < 1e-4
        )
    with pytest.raises(stethos.InputError, match="revision step2"):
        stethos.load("someone/tiny", revision="step2")
