"""Capture of every layer's last token, beside a careful loop over length-sorted batches.

python benchmarks/capture.py FREE_TEXT_FILE [--model NAME] [--device cuda --dtype bfloat16]
"""

import argparse

import torch
from timing import race, timed

import stethos
from stethos.data.columns import find_text
from stethos.data.ragged import Ragged
from stethos.data.read import read_table
from stethos.engine.stack import Stack
from stethos.engine.tree import PrefixTree
from stethos.methods import product

RULES = (
    "You are the support assistant of a small online shop. Answer politely and briefly, and never "
    "promise a refund before a colleague has checked the order. If a customer is angry, say sorry "
    "once and offer the next step. "
)


@torch.inference_mode()
def careful_loop(model, texts, batch_size=32):
    """No head, no key-value cache, sorted by length, and pooled on the device."""
    body, tokenizer = model.borrowed.base_model, model.tokenizer
    start = [model.start_id] if model.causal else []
    ids = [start + row for row in tokenizer(texts)["input_ids"]]
    order = sorted(range(len(ids)), key=lambda row: -len(ids[row]))
    found = []
    for first in range(0, len(order), batch_size):
        rows = [ids[row] for row in order[first : first + batch_size]]
        padded = torch.tensor([row + [0] * (len(rows[0]) - len(row)) for row in rows])
        lengths = torch.tensor([len(row) for row in rows], device=body.device)
        mask = torch.arange(padded.shape[1], device=body.device) < lengths[:, None]
        states = body(
            input_ids=padded.to(body.device),
            attention_mask=None if model.causal else mask,  # unmasked is the fastest kernel
            output_hidden_states=True,
            use_cache=False,
        ).hidden_states
        every = torch.arange(len(rows), device=body.device)
        found.append(torch.stack([layer[every, lengths - 1] for layer in states], dim=1))
    return torch.cat(found)[torch.tensor(order).argsort()].float().cpu()


def agreement(theirs, ours):
    """The loop's last layer is after the final norm, so it is left out."""
    errors = (theirs - ours)[:, :-1].norm(dim=2) / theirs[:, :-1].norm(dim=2)
    return f"relative difference: median {errors.median():.0e}, worst {errors.max():.0e}"


def share_of_peak(model, texts, seconds):
    """The linear layers' arithmetic on the distinct prefixes, against a large plain product."""
    stack, ids = Stack.of(model), model.tokenizer(texts)["input_ids"]
    nodes = len(PrefixTree.of(Ragged.of(ids))) if model.causal else sum(map(len, ids))
    rate = 2 * nodes * sum(w.numel() for w in stack.holder.parameters() if w.ndim == 2) / seconds
    size = 2048 if stack.like.is_cpu else 8192
    x = torch.randn(size, size).to(stack.like)
    weight = product.pack(x, size) if product.uses_onednn(x) else x
    peak = 2 * size**3 / min(timed(lambda: product.linear(x, weight))[0] for _ in range(8))
    print(f"  {rate / 1e9:,.0f} GFLOP/s, {rate / peak:.0%} of the machine's {peak / 1e9:,.0f}")


def workloads(model, free_text, prompted_rows):
    cities = read_table("example:cities").columns
    table = read_table(free_text)
    free = table.columns[find_text(table, None)]
    prompt = model.tokenizer.decode(model.tokenizer(RULES * 6)["input_ids"][:200])
    short = [text for text in free if len(text.split()) <= 10][:prompted_rows]
    return {
        "templated": cities["text"] + cities["negated"],
        "free text": free,
        "shared prompt": [f"{prompt}\n\n{text}" for text in short],
    }


def compare(model, name, texts, rounds):
    on_cpu, batch_size = model.borrowed.device.type == "cpu", 32
    if not on_cpu:
        sizes = [32, 128, 512, 1024, 2048] * 2
        batch_size = min(sizes, key=lambda size: timed(lambda: careful_loop(model, texts, size))[0])
    seconds = race(
        f"{model.name}, {name}, {len(texts):,} rows",
        lambda: careful_loop(model, texts, batch_size),
        lambda: stethos.capture(model, texts, pool="last", cache=False).values,
        agreement,
        rounds,
        onednn=None if on_cpu else False,
    )
    share_of_peak(model, texts, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("free_text")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--device")
    parser.add_argument("--dtype")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompted-rows", type=int, default=200)
    given = parser.parse_args()
    model = stethos.load(given.model, device=given.device, dtype=given.dtype)
    careful_loop(model, ["Both sides start with the weights in memory."])
    for name, texts in workloads(model, given.free_text, given.prompted_rows).items():
        compare(model, name, texts, given.rounds)
