"""Sweeps against a hook and a whole forward pass for each row and variant."""

import numpy as np
import pytest
import tiny
import torch

from stethos.data.ragged import Ragged
from stethos.engine import branches, sweeps
from stethos.engine.chaining import chain
from stethos.engine.edits import Edit, Variant, adding, marked
from stethos.engine.readouts import Head, hidden_states
from stethos.engine.resuming import can_resume
from stethos.engine.sites import taps_at
from stethos.engine.stack import Stack
from stethos.engine.sweeps import sweep


def texts(model, count=10, longest=4):
    start = [0] if model.causal else []
    ids = model.tokenizer(tiny.sentences(count, longest=longest))["input_ids"]
    return Ragged.of([(start + row)[:8] for row in ids])


def variants(sequences):
    random = torch.Generator().manual_seed(0)
    last = (sequences.positions == sequences.lengths[sequences.owners] - 1).astype(np.int64)
    second = (sequences.positions == 1) * (1 + sequences.owners)

    def push():
        return adding(torch.randn(32, generator=random))

    return [
        *(Variant([Edit(layer, push())], last) for layer in (0, 1, 1, 3)),
        Variant([Edit(1, push())], marked(sequences)),
        Variant([Edit(1, torch.tanh), Edit(2, push())], marked(sequences)),
        Variant([Edit(2, torch.randn(len(sequences), 32, generator=random))], second),
        Variant([Edit(2, push())], 0 * last),
    ]


def plain(model, sequences, variant, run):
    """`run(ids)` on each row, with hooks that share nothing with the sweep's."""
    found = []
    for row in range(len(sequences)):
        marks = torch.from_numpy(variant.marks[sequences.indices(np.array([row]))])
        hooks = []
        for edit in variant.edits:
            tap = next(t for t in taps_at(Stack.of(model), edit.site) if t.layer == edit.layer)
            calls = iter(range(9))

            def hook(*given, edit=edit, tap=tap, calls=calls, marks=marks):
                if next(calls) == tap.call:
                    states = given[-1][0] if isinstance(given[-1], tuple) else given[-1]
                    table = isinstance(edit.change, torch.Tensor)
                    new = edit.change[marks - 1] if table else edit.change(states[0])
                    states[0, marks > 0] = new[marks > 0]

            late = tap.side == "output"
            register = (
                tap.module.register_forward_hook if late else tap.module.register_forward_pre_hook
            )
            hooks.append((register, hook))
        hooks = [register(hook) for register, hook in hooks]
        with torch.no_grad():
            found.append(run(torch.from_numpy(sequences[row])[None]))
        for hook in hooks:
            hook.remove()
    return torch.cat(found)


def plain_log_probabilities(model, sequences, cases):
    def run(ids):
        return model.network(ids).logits[0].log_softmax(1)

    clean = Variant([], cases[0].marks)
    return torch.stack([plain(model, sequences, case, run) for case in (clean, *cases)])


@pytest.mark.parametrize("architecture", [a for a in tiny.ARCHITECTURES if a != "t5"])
def test_log_probabilities_equal_a_plain_pass(architecture):
    model = tiny.model(architecture)
    sequences = texts(model, 6)
    reads, cases = np.arange(len(sequences.items))[::-1].copy(), variants(sequences)
    tokens = reads * 7 % 50
    found = sweep(sequences, reads, Head(model).log_probabilities(tokens), cases)
    expected = plain_log_probabilities(model, sequences, cases)[:, reads, tokens]
    assert (expected[1:-1] - expected[0]).abs().amax(1).min() > 0.01
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)


@pytest.mark.parametrize("site", ["mlp", "attention", "heads"])
def test_other_sites_and_small_passes(site, monkeypatch):
    monkeypatch.setattr(sweeps, "token_budget", lambda _: 12)
    model = tiny.model("llama")
    sequences = texts(model, 20)
    cases = [Variant([Edit(n, torch.sign, site)], marked(sequences, first=2)) for n in (1, 2, 3, 3)]
    reads, head = np.arange(len(sequences.items)), Head(model)
    expected = plain_log_probabilities(model, sequences, cases)
    divergence = (expected[0].exp() * (expected[0] - expected)).sum(2)
    found = head.divergences(sweep(sequences, reads, head.inputs(), cases))
    torch.testing.assert_close(found, divergence, atol=1e-4, rtol=0)
    best = expected[0].argmax(1)
    found = sweep(sequences, reads, head.predictions(best.numpy()), cases)
    assert torch.equal(found[..., 1] > 0, expected.argmax(2) == best)


@pytest.mark.parametrize("architecture", ["gpt2", "bert", "t5"])
def test_states_are_read_before_and_after_an_edit(architecture):
    model = tiny.model(architecture)
    sequences = texts(model)
    case = Variant([Edit(2, torch.tanh)], marked(sequences))
    reads = np.arange(len(sequences.items))
    found = sweep(sequences, reads, hidden_states(model, [1, 2, 3]), [case])[1]

    def run(ids):
        return tiny.plain_states(model.network, ids[0].tolist())[1:].transpose(0, 1)

    assert tiny.relative_error(found, plain(model, sequences, case, run)) < 1e-4


def test_a_last_token_edit_computes_one_node_a_row_in_later_blocks_only(monkeypatch):
    model = tiny.model()
    sequences = Ragged.of([[0, 5, 6, 7, 10 + row] for row in range(8)])
    reads = sequences.starts + 4
    cases = [Variant([Edit(2, f)], marked(sequences, first=4)) for f in (torch.tanh, torch.sign)]
    readout = hidden_states(model)
    sweep(sequences, reads, readout, cases)  # the first call tries layouts
    sizes = []
    for number, block in enumerate(model.network.transformer.h, 1):
        block.mlp.register_forward_hook(lambda _, x, __, n=number: sizes.append((n, x[0].shape[1])))
    monkeypatch.delattr(branches.Repeats, "reruns")
    sweep(sequences, reads, readout, cases)
    assert sizes == [(1, 12), (2, 12), (3, 12), (3, 16)]


@pytest.mark.parametrize("architecture", [a for a in tiny.ARCHITECTURES if a != "t5"])
def test_reading_few_tokens_equals_a_plain_pass(architecture):
    model = tiny.model(architecture)
    sequences = texts(model, 6)
    reads, cases = sequences.starts + sequences.lengths - 1, variants(sequences)[4:6]
    found = sweep(sequences, reads, Head(model).log_probabilities(reads), cases)
    expected = plain_log_probabilities(model, sequences, cases)[:, reads, reads]
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)


def test_the_last_mlp_runs_only_at_read_tokens_unless_it_is_looked_into():
    model, sizes = tiny.model(), []
    sequences = Ragged.of([[0, 10 + row, 5, 6, 7] for row in range(8)])
    reads, cases = sequences.starts + 4, [Variant([Edit(2, torch.tanh)], marked(sequences))]
    sweep(sequences, reads, hidden_states(model), cases)  # the first call tries layouts
    inner = model.network.transformer.h[-1].mlp.c_fc
    inner.forward = lambda x, plain=inner.forward: sizes.append(x.shape[1]) or plain(x)
    for site in ("block", "mlp.act"):
        sweep(sequences, reads, hidden_states(model, site=site), cases)
    assert sizes == [33, 8, 33, 32]


def test_resuming_is_refused_where_blocks_hand_on_more_than_states():
    assert [can_resume(Stack.of(tiny.model(a))) for a in ("bert", "albert")] == [True, False]


@pytest.mark.parametrize(
    ("architecture", "site"),
    [("gpt2", "block"), ("gpt2", "mlp"), ("bert", "block"), ("albert", "block")],
)
def test_a_chain_fits_on_what_the_earlier_edits_left(architecture, site):
    model = tiny.model(architecture)
    sequences = texts(model)
    marks = (sequences.positions == sequences.lengths[sequences.owners] - 1).astype(np.int64)
    reads, seen = np.flatnonzero(marks), []
    layers = [0, 1, 3] if site == "block" else [1, 2, 3]

    def fit(states):
        seen.append(states)
        return adding(-states.mean(0).flip(0))

    edits = chain(model, sequences, marks, reads, layers, fit, site)
    for index, layer in enumerate(layers):
        readout = hidden_states(model, [layer], site)
        expected = sweep(sequences, reads, readout, [Variant(edits[:index], marks)])[1, :, 0]
        assert tiny.relative_error(seen[index], expected) < 1e-4


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_long_texts_that_share_a_trunk_or_pass_a_window(architecture):
    model, random = tiny.model(architecture), np.random.default_rng(0)
    trunk = random.integers(3, 400, 90).tolist()
    sequences = Ragged.of([trunk + random.integers(3, 6, n).tolist() for n in range(0, 60, 5)])
    reads, cases = sequences.starts + sequences.lengths - 1, variants(sequences)
    found = sweep(sequences, reads, Head(model).log_probabilities(reads % 50), cases)
    expected = plain_log_probabilities(model, sequences, cases)[:, reads, reads % 50]
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)


def test_running_out_of_memory_makes_passes_smaller():
    model = tiny.model()
    sequences = texts(model, 40)
    job = sequences, sequences.starts + 1, hidden_states(model), variants(sequences)
    expected = sweep(*job)

    def cramped(_, inputs):
        if inputs[0].shape[1] > 40:
            raise torch.OutOfMemoryError

    model.network.transformer.h[-1].register_forward_pre_hook(cramped)
    assert tiny.relative_error(sweep(*job), expected) < 1e-4
