import json

import numpy as np
import pytest
import tiny
import torch

import stethos
from stethos.cli import run

TEXTS = list(dict.fromkeys(tiny.sentences(160)))


def states(network):
    return stethos.capture(stethos.load(network, tokenizer=tiny.tokenizer()), TEXTS)


@pytest.fixture(scope="module")
def known():
    settings = {"tokenizer": tiny.tokenizer()}
    models = (stethos.load(tiny.network(seed=seed), **settings) for seed in (0, 1))
    return [stethos.capture(model, TEXTS, cache=False) for model in models]


def changed(change):
    network = tiny.network()
    for weight in network.transformer.h.parameters():
        weight.data = change(weight.data) if weight.ndim == 2 else weight.data
    return states(network)


def shallower():
    network = tiny.network()
    del network.transformer.h[2]
    network.config.n_layer = 2
    return states(network)


COPIES = {
    "perturbed": lambda: changed(lambda w: w + 0.02 * torch.randn_like(w)),
    "pruned": lambda: changed(lambda w: w * (w.abs() > w.abs().quantile(0.2))),
    "quantised": lambda: changed(lambda w: (w * 16).round() / 16),
    "shallower": shallower,
    "permuted and scaled": lambda: (
        states(tiny.network()).values[..., torch.randperm(32)] * (0.1 + 9 * torch.rand(32))
    ),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_derived(known, kind):
    result = stethos.fingerprint(COPIES[kind](), known[0], unrelated=known[1])
    assert result.verdict.code == "derived"


@pytest.mark.parametrize("seed", range(2, 6))
def test_the_same_architecture_from_another_seed_is_unrelated(known, seed):
    result = stethos.fingerprint(states(tiny.network(seed=seed)), known[0], unrelated=known[1])
    assert result.verdict.code == "unrelated"


def test_dominant_rows_neither_fake_nor_hide_descent():
    base, stranger, other = np.random.default_rng(0).normal(size=(3, 150, 2, 16))
    hidden = base.copy()
    hidden[20:25] += 500
    assert stethos.fingerprint(hidden, base, unrelated=other).verdict.code == "derived"
    base[:5] += 500
    stranger[:5] += 500
    assert stethos.similarity(stranger[:, 0], base[:, 0]) > 0.99
    result = stethos.fingerprint(stranger, base, unrelated=other)
    assert (result.verdict.code, len(result.set_aside)) == ("unrelated", 5)


def test_without_a_true_reference_or_enough_rows_it_is_inconclusive(known):
    base, other = (activations.values for activations in known)
    assert stethos.fingerprint(base, base).verdict.code == "inconclusive"
    assert stethos.fingerprint(base, base, unrelated=base).verdict.code == "inconclusive"
    few = stethos.fingerprint(base[:20], base[:20], unrelated=other[:20])
    assert few.verdict.code == "inconclusive"


def test_the_command(tmp_path, capsys):
    base, other = tiny.saved(tmp_path / "a"), tiny.saved(tmp_path / "b", "bert")
    data, out = tmp_path / "texts.jsonl", str(tmp_path / "out")
    data.write_text("\n".join(json.dumps({"text": text}) for text in TEXTS))
    assert run(["fingerprint", base, base, str(data), "--unrelated", other, "--out", out]) == 0
    assert "derived" in capsys.readouterr().out
    assert len(stethos.load_result(out).to_frame()) == 3
