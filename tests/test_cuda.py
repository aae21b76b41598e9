"""The GPU's answers against the CPU's."""

import numpy as np
import pytest
import tiny
import torch

import stethos
from stethos.engine.planning import best_layout
from stethos.engine.stack import Stack

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TEXTS = ["the cat runs " * 4 + text for text in tiny.sentences(200)]


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
@pytest.mark.parametrize("pool", ["last", "mean"])
def test_capture_equals_a_plain_pass_on_the_cpu(architecture, pool):
    model = tiny.model(architecture)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = stethos.capture(model, TEXTS, pool=pool, device="cuda").values
    assert tiny.relative_error(found[:20], tiny.plain_capture(model, TEXTS[:20], pool)) < 1e-4


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen3", "bloom", "lfm2"])
def test_bfloat16_takes_the_same_layout_and_rounds_no_worse_than_a_plain_pass(architecture):
    exact = tiny.plain_capture(tiny.model(architecture), TEXTS[:40])
    model = stethos.load(tiny.model(architecture), device="cuda", dtype="bfloat16")
    found = stethos.capture(model, TEXTS).values[:40]
    assert best_layout(Stack.of(model)) == tiny.ARCHITECTURES[architecture][1]
    assert (found - exact).norm() < 1.5 * (tiny.plain_capture(model, TEXTS[:40]) - exact).norm()


@pytest.mark.parametrize("method", ["logistic", "mean-difference", "mlp", "attention"])
def test_a_study_agrees_with_the_cpus(method):
    data = {"text": TEXTS, "label": [len(text) % 3 for text in TEXTS]}
    model = tiny.model(hidden_size=320)
    cpu, cuda = (
        stethos.probe(model, data, method=method, device=d, test=data) for d in ("cpu", "cuda")
    )
    for ours, theirs in zip(cuda.layers, cpu.layers, strict=True):
        assert ours.auroc.value == pytest.approx(theirs.auroc.value, abs=0.02)


def test_ccs_agrees_with_the_cpus():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=300)
    first, second = random.normal(size=(2, 300, 3, 32))
    first[:, 1], second[:, 1] = first[:, 1] + truth[:, None], second[:, 1] - truth[:, None]
    cpu, cuda = (
        stethos.ccs(first, {"label": truth}, contrast=second, device=d) for d in ("cpu", "cuda")
    )
    assert cuda.accuracy.value == pytest.approx(cpu.accuracy.value, abs=0.01)
    assert cuda.best_layer == cpu.best_layer == 1
