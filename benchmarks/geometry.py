"""The ablations of `geometry`, beside a hook and a whole forward pass for each.

python benchmarks/geometry.py PAIRS_JSONL... [--model NAME] [--controls N] [--rounds N]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from geometry_replication import sampled
from timing import race

import stethos
from stethos.engine.stack import Stack
from stethos.methods.product import uses_onednn
from stethos.studies.geometry import ablation


def planned_run(model, rows, controls):
    """The held-out texts and the ablations that the study would run, which it stops short of."""

    def stop(_, side, plan):
        raise StopIteration(side, plan)

    measured, ablation.measured = ablation.measured, stop
    try:
        # Texts of one length leave the baseline next to no padding.
        cut = {"max_tokens": 16, "truncate": True}
        stethos.geometry(model, rows, group="topic", controls=controls, judged=32, **cut)
    except StopIteration as found:
        return found.args
    finally:
        ablation.measured = measured
    raise SystemExit("The concept was not found, so there is nothing to ablate.")


@torch.inference_mode()
def whole_passes(model, side, plan, batch_size=32):
    """Length-sorted batches, no key-value cache, and logits at the last token only."""
    network, blocks = model.borrowed, Stack.of(model).blocks
    order = np.argsort(-side.texts.lengths)
    states, divergences = [], []
    for first in range(0, len(order), batch_size):
        rows = [torch.from_numpy(side.texts[row]) for row in order[first : first + batch_size]]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(network.device)
        last = torch.arange(len(rows)), torch.tensor([len(row) - 1 for row in rows])
        passes = [one_pass(network, blocks, ids, last, e, plan.layers) for e in [[], *plan.edits]]
        found, logs = map(torch.stack, zip(*passes, strict=True))
        states.append(found)
        divergences.append((logs[0].exp() * (logs[0] - logs)).sum(2))
    return [torch.cat(parts, dim=1)[:, order.argsort()].cpu() for parts in (states, divergences)]


def one_pass(network, blocks, ids, last, edits, layers):
    kept = {}

    def removing(unit):
        def hook(_, __, states):
            states[:, 1:] -= (states[:, 1:] @ unit)[..., None] * unit

        return hook

    def keeping(layer):
        return lambda _, __, states: kept.update({layer: states[last]})

    hooks = [
        blocks[edit.layer - 1].register_forward_hook(removing(edit.change.right[0].to(ids.device)))
        for edit in edits
    ] + [blocks[layer - 1].register_forward_hook(keeping(layer)) for layer in layers]
    final = network.base_model(input_ids=ids, use_cache=False).last_hidden_state[last]
    for hook in hooks:
        hook.remove()
    logs = network.get_output_embeddings()(final).log_softmax(1)
    return torch.stack([kept[layer] for layer in layers], dim=1), logs


def agreement(theirs, ours):
    errors = (theirs[0] - ours[0]).norm(dim=-1) / theirs[0].norm(dim=-1)
    nats = np.abs(theirs[1].numpy() - ours[1]).max()
    return f"states differ by {errors.max():.0e} at worst, and divergences by {nats:.0e}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--controls", type=int, default=19)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    model = stethos.load(given.model)
    for file in given.files:
        side, plan = planned_run(model, sampled(file), given.controls)
        race(
            f"{model.name}, {file.stem}, {len(plan.edits)} ablations of {len(side.rows)} texts, "
            f"handoff at layer {plan.rivals['handoff'].sites[0]} of {plan.layers[0]}",
            partial(whole_passes, model, side, plan),
            partial(ablation.measured, model, side, plan),
            agreement,
            given.rounds,
            onednn=uses_onednn(Stack.of(model).like),
        )
