"""Erasure sweeps and the patching map, beside a hook and a full forward pass for each cell.

python benchmarks/edits.py regular_plural_subject_verb_agreement_1.jsonl [--device cuda]
"""

import argparse
from contextlib import ExitStack
from functools import partial
from itertools import islice, permutations

import numpy as np
import torch
from blimp import agreement_rows
from timing import race

import stethos
from stethos.data.prompts import Prompts
from stethos.engine.edits import Edit, Variant, marked
from stethos.engine.encoding import encode
from stethos.engine.stack import Stack
from stethos.methods.erasers.contract import Moments, coded
from stethos.methods.erasers.leace import leace
from stethos.workflows.behaviour import choice

NAMES = ["Mary", "John", "Anna", "Tom", "Kate", "Paul", "Laura", "James", "Alice", "Peter", "Sarah"]


class Plain:
    """Length-sorted batches of 32, each distinct input once, and logits only where scored."""

    def __init__(self, model, rows, column="text"):
        self.network, self.blocks = model.borrowed, Stack.of(model).blocks
        self.count, inputs = len(rows), {}
        for number, row in enumerate(rows):
            text = [model.start_id, *model.tokenizer(row[column])["input_ids"]]
            for sign, key in ((1, "correct"), (-1, "wrong")):
                end = model.tokenizer(row[key])["input_ids"]
                scored = [(len(text) - 1 + k, token, number, sign) for k, token in enumerate(end)]
                inputs.setdefault((len(text) - 1, *text, *end[:-1]), []).extend(scored)
        order, self.batches = sorted(inputs, key=len, reverse=True), []
        tensor = partial(torch.tensor, device=self.network.device)
        for first in range(0, len(order), 32):
            keys = order[first : first + 32]
            ids = tensor([[*key[1:], *[0] * (len(keys[0]) - len(key))] for key in keys])
            reads = tensor([(k, *read) for k, key in enumerate(keys) for read in inputs[key]]).T
            places, which = (reads[0] * ids.shape[1] + reads[1]).unique(return_inverse=True)
            owners = tensor([inputs[key][0][2] for key in keys])
            self.batches.append(
                (ids, tensor([key[0] for key in keys]), owners, places, which, reads[2:])
            )

    @torch.inference_mode()
    def odds(self, layer=0, change=lambda *_: None):
        """`change(states, last positions, rows)` edits one layer in place."""
        found = torch.zeros(self.count, device=self.network.device)
        for ids, lasts, owners, places, which, (tokens, rows, signs) in self.batches:

            def hook(*given, lasts=lasts, owners=owners):
                change(given[-1][0] if isinstance(given[-1], tuple) else given[-1], lasts, owners)

            block = self.blocks[max(layer - 1, 0)]
            with (block.register_forward_hook if layer else block.register_forward_pre_hook)(hook):
                final = self.network.base_model(ids, use_cache=False).last_hidden_state
            logits = self.network.get_output_embeddings()(final.flatten(0, 1)[places])
            found.index_add_(0, rows, signs * logits.float().log_softmax(1)[which, tokens])
        return found.cpu().numpy()


def difference(theirs, ours):
    return f"largest difference {np.abs(theirs - ours).max():.0e}"


def erasure(model, fitted, rows, everywhere, rounds):
    """LEACE, a shuffled control and a random one, at every layer."""
    states = stethos.capture(model, [row["text"] for row in fitted], cache=False).values
    labels, random = (
        torch.tensor([row["number"] == "plural" for row in fitted]),
        torch.manual_seed(0),
    )
    concepts = coded(torch.stack([labels, labels[torch.randperm(len(labels))]], 1).long(), 2)
    edits = []
    for layer in range(states.shape[1]):
        real, shuffled = leace(Moments().update(states[:, layer], concepts))
        erasers = real, shuffled, real.at_random(random)
        edits += [Edit(layer, eraser.to(model.borrowed.device)) for eraser in erasers]

    def erased(eraser, states, lasts, _):
        at = (slice(None), slice(1, None)) if everywhere else (torch.arange(len(lasts)), lasts)
        states[at] = eraser(states[at])

    def baseline():
        plain = Plain(model, rows)
        return np.stack(
            [plain.odds(), *(plain.odds(e.layer, partial(erased, e.change)) for e in edits)]
        )

    def ours():
        prompts = Prompts([row["text"] for row in rows], str)
        encoded = encode(model, prompts, pool="last")
        marks = marked(encoded.sequences, None if everywhere else encoded.reads)
        ends = [row["correct"] for row in rows], [row["wrong"] for row in rows]
        measure = choice(
            model, prompts, np.arange(len(rows)), encoded.sequences, ends, onward=everywhere
        )
        return measure([Variant([edit], marks) for edit in edits]).graded

    where = "all tokens" if everywhere else "the last token"
    race(
        f"erasing at {where}, {len(rows)} rows",
        baseline,
        ours,
        difference,
        rounds,
        onednn=on_cpu(model),
    )


def patching(model, count, rounds):
    """The baseline too leaves out the positions before the two prompts differ."""
    frame = "When {} and {} went to the store, {} gave a drink to"
    rows = [
        {"text": frame.format(a, b, b), "corrupt": frame.format(a, b, a)}
        | {"correct": f" {a}", "wrong": f" {b}"}
        for a, b in islice(permutations(NAMES, 2), 0, None, max(1, 110 // count))
    ][:count]

    def baseline():
        clean, corrupt = Plain(model, rows), Plain(model, rows, "corrupt")
        layers, found = [[] for _ in range(len(clean.blocks) + 1)], []
        with ExitStack() as hooks:
            for block, kept in zip(clean.blocks, layers[1:], strict=True):
                hooks.enter_context(
                    block.register_forward_hook(lambda _, __, x, to=kept: to.append(x))
                )
            high = clean.odds(0, lambda states, *_: layers[0].append(states)).mean()
        low = corrupt.odds().mean()
        for layer, kept in enumerate(layers):
            for position in range(-5, 0):

                def put(states, _, owners, kept=kept, position=position):
                    states[:, position] = torch.cat(kept)[owners, position]

                found.append((corrupt.odds(layer, put).mean() - low) / (high - low))
        return np.array(found)

    def ours():
        result = stethos.patch(model, rows, text="text", corrupt="corrupt", cache=False)
        return np.array([cell.restored.value for cell in result.cells])

    race(f"patching, {len(rows)} pairs", baseline, ours, difference, rounds, onednn=on_cpu(model))


def on_cpu(model):
    return model.borrowed.device.type == "cpu"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("blimp")
    parser.add_argument("--only", nargs="+", default=["last", "all", "patch"])
    parser.add_argument("--device")
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    model = stethos.load("openai-community/gpt2", device=given.device)
    rows = agreement_rows(given.blimp)
    for where in sorted({"last", "all"} & set(given.only), reverse=True):
        erasure(model, rows[-400:], rows[: given.rows], where == "all", given.rounds)
    if "patch" in given.only:
        patching(model, given.pairs, given.rounds)
