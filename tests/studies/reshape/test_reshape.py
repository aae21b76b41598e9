import copy
import json

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_model
from torch import nn

import stethos
from stethos import InputError
from stethos.cli import run
from stethos.studies.reshape.targets import INK, PAPER, read_target, target_map
from stethos.studies.reshape.training import batch_map

TEXTS = list(dict.fromkeys(tiny.sentences(200)))


def classifier(width=24):
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(n, width), nn.ReLU(inplace=True)) for n in (8, width, width))
    return nn.Sequential(*blocks, nn.Linear(width, 3))


@pytest.fixture(scope="module")
def task():
    """Three clusters, and a network that tells them apart."""
    network, labels = classifier(), torch.arange(600) % 3
    inputs = torch.randn(600, 8) + 5 * torch.eye(3, 8)[labels]
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()
    return network, {"input": inputs, "label": labels.tolist()}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_map_that_is_trained_is_the_one_that_is_measured(kernel):
    torch.manual_seed(0)
    layers = [torch.randn(12, width, dtype=torch.float64, requires_grad=True) for width in (2, 3)]
    expected = stethos.similarity_map(layers, layers, {"linear": "cka", "rbf": "cka_rbf"}[kernel])
    assert np.allclose(batch_map(layers, kernel).detach(), expected)
    assert torch.autograd.gradcheck(lambda *given: batch_map(given, kernel), layers)
    batch_map([*layers, layers[0] * 0], kernel).sum().backward()
    assert layers[0].grad.isfinite().all()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_map_is_redrawn_and_the_original_is_untouched(task, tmp_path, kernel):
    network, data = task
    weights = copy.deepcopy(network.state_dict())
    settings = {"layers": [1, 2, 3], "steps": 300, "learning_rate": 0.005, "kernel": kernel}
    result = stethos.reshape(network, data, target="low", **settings, out=tmp_path)
    # A point is one test row, and rounding on another processor can move a row or two.
    lost = -result.accuracy[0].change.value
    assert lost < 0.03
    assert result.verdict.code == ("reshaped" if lost <= 0.01 else "costly")
    assert network.training
    assert all(torch.equal(weights[k], v) for k, v in network.state_dict().items())
    assert len(result.accuracy) == 3

    load_model(again := classifier(), tmp_path / "model.safetensors")
    labels = torch.arange(300) % 3
    fresh = torch.randn(300, 8) + 5 * torch.eye(3, 8)[labels]
    assert torch.equal(again(fresh), result.model(fresh))
    assert (again(fresh).argmax(1) == labels).float().mean() > 0.97
    before, after = (stethos.similarity(n[:1](fresh), n[:3](fresh)) for n in (network, again))
    assert after < before - 0.4
    assert stethos.load_result(tmp_path).to_dict() == result.to_dict()


def test_another_width_gives_the_target_and_a_seed_repeats(task):
    network, data = task
    other = classifier(width=50)
    first, second = (stethos.reshape(network, data["input"], other=other, steps=10) for _ in "ab")
    assert first.to_dict() == second.to_dict()
    assert first.truth == "original"
    own = stethos.similarity(other[:1](data["input"]), other[:3](data["input"]))
    assert first.target[1][3] == pytest.approx(own, abs=0.03)


def test_training_that_ruins_the_network_is_not_kept(task):
    result = stethos.reshape(*task, target="low", steps=10, learning_rate=30)
    assert (result.verdict.code, result.step) == ("resisted", 0)
    assert result.accuracy[0].agreement.value == 1


def test_a_language_model_is_saved_as_one(tmp_path, capsys):
    model, data, out = tiny.saved(tmp_path / "m"), tmp_path / "texts.jsonl", tmp_path / "out"
    data.write_text("\n".join(json.dumps({"text": text}) for text in TEXTS))
    words = ["reshape", model, str(data), "--target", "high", "--steps", "20", "--json"]
    assert run([*words, "--learning-rate", "0.01", "--tolerance", "0.5", "--out", str(out)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["truth"] == "next token"
    assert printed["distance_after"] < 0.8 * printed["distance_before"]
    states = stethos.capture(out, TEXTS, pool="all")
    assert np.allclose(stethos.similarity_map(states, states), printed["after"], atol=0.1)
    assert run([*words, "--out", model]) == 2  # the original's files are not ours to replace


def test_targets():
    assert np.nanmin(target_map("high", 3)) == 1
    assert np.argwhere(target_map("first-last", 3) == 1).tolist() == [[0, 2], [2, 0]]
    heart = target_map(picture := read_target("heart"), 14)
    assert np.allclose(heart[:7, 7:], np.where(picture, INK, PAPER))
    assert np.array_equal(heart, heart.T, equal_nan=True)
    assert target_map(np.array([[1, 0.3], [0.3, 1]]), 2)[0, 1] == 0.3


def test_a_picture_is_read_from_an_image(tmp_path):
    image = pytest.importorskip("PIL.Image").new("L", (40, 40), 255)
    image.paste(0, (0, 0, 20, 20))
    image.save(tmp_path / "corner.png")
    found = target_map(read_target(tmp_path / "corner.png"), 4)
    assert np.allclose(found[:2, 2:], [[INK, PAPER], [PAPER, PAPER]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": None}, "Give one of"),
        ({"target": "hart"}, "no file"),
        ({"target": np.ones((3, 4))}, "blank"),
        ({"steps": 0}, "above 0"),
        ({"layers": [1]}, "two layers"),
        ({"data": torch.ones(20, 8)}, "too few"),
        ({"data": {"input": torch.ones(60, 8), "label": [7] * 60}}, "classes, 0 to 2"),
        ({"model": np.ones((60, 4)), "data": {"label": [0] * 60}}, "cannot be trained"),
    ],
)
def test_bad_input(task, settings, message):
    with pytest.raises(InputError, match=message):
        stethos.reshape(**{"model": task[0], "data": task[1], "target": "low"} | settings)


def test_a_text_classifier_with_an_adapter_takes_its_classes_by_name(tmp_path):
    config = tiny.network(id2label={0: "bad", 1: "good"}).config
    adapter = peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True)
    network = peft.get_peft_model(transformers.GPT2ForSequenceClassification(config), adapter)
    network.config.label2id = {"bad": 0, "good": 1}
    data = {"text": TEXTS, "label": [["bad", "Good"][len(text) % 2] for text in TEXTS]}
    model = stethos.load(network, tokenizer=tiny.tokenizer())
    result = stethos.reshape(model, data, target="low", steps=2, out=tmp_path)
    assert result.truth == "labels"
    assert type(stethos.load(tmp_path).network) is transformers.GPT2ForSequenceClassification


def test_a_convolutional_network_keeps_its_batch_statistics():
    torch.manual_seed(0)
    sizes = {"embedding_size": 4, "hidden_sizes": [4, 6], "depths": [1, 1], "layer_type": "basic"}
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    images = torch.randn(60, 3, 16, 16)
    result = stethos.reshape(
        network, images, target="low", steps=10, tolerance=0.9, blocks="stages"
    )
    assert result.step == 10
    assert all(map(torch.equal, network.buffers(), result.model.buffers()))
