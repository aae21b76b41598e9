"""`fingerprint`, `compare` and `reshape` on small language models and on copies of them.

python benchmarks/lineage.py PROMPTS TRAINING [--out FOLDER] [published copies pruned first reshape]

Both files have a sentence on each line, before any tab. The figures in the docs are of the Yelp
and IMDb files of UCI's Sentiment Labelled Sentences, in that order.
"""

import argparse
import copy
from functools import cache
from pathlib import Path

import torch

import stethos

GPT2, DISTIL = "openai-community/gpt2", "distilbert/distilgpt2"
PYTHIA, SMALL_PYTHIA = "EleutherAI/pythia-160m", "EleutherAI/pythia-70m"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sentences(path):
    lines = Path(path).read_text().split("\n")
    return list(dict.fromkeys(line.split("\t")[0].strip() for line in lines if line))


@cache
def states(name):
    return stethos.capture(name, prompts)


def judge(name, suspect, base, unrelated, out=None):
    result = stethos.fingerprint(
        suspect, states(base), unrelated=[*map(states, unrelated)], out=out
    )
    scores = f"{result.match.score.value:.2f} against {result.reference.score.value:.2f}"
    print(f"{name}: {result.verdict.code}, {scores}, lead {result.lead}", flush=True)


def published():
    for suspect, unrelated in [
        (DISTIL, [PYTHIA]),
        (DISTIL, [SMOL]),
        (PYTHIA, [SMOL]),
        (SMALL_PYTHIA, [SMOL]),
        (SMOL, [PYTHIA]),
    ]:
        judge(f"{suspect} beside {unrelated[0]}", states(suspect), GPT2, unrelated)


def fine_tuned(network, tokenizer, texts):
    ids = torch.tensor(tokenizer(" ".join(texts), verbose=False)["input_ids"])
    optimiser = torch.optim.Adam(network.transformer.h.parameters(), 2e-4, fused=True)
    network.transformer.wte.requires_grad_(False)
    for batch in ids[: 30 * 128].view(30, 2, 64):
        optimiser.zero_grad()
        network(batch, labels=batch).loss.backward()
        optimiser.step()
    return network


def permuted(network):
    """The same function, with the units of the residual stream in another order."""
    order = torch.randperm(network.config.n_embd)
    for name, weight in network.named_parameters():
        reads = "c_attn" in name or "c_fc" in name
        if not (reads and weight.ndim == 1):
            weight.data = weight.data.index_select(0 if reads else -1, order)
    return network


def with_matrices(network, change):
    for weight in network.transformer.h.parameters():
        if weight.ndim == 2:
            weight.data = change(weight.data)
    return network


def four_bits(weight):
    groups = weight.unflatten(0, (-1, 64))
    step = groups.abs().amax(1, keepdim=True) / 7
    return ((groups / step).round() * step).flatten(0, 1)


def without_blocks(network, dropped):
    blocks = [block for k, block in enumerate(network.transformer.h, 1) if k not in dropped]
    network.transformer.h, network.config.n_layer = torch.nn.ModuleList(blocks), len(blocks)
    return network


def copies():
    torch.manual_seed(0)
    model = stethos.load(DISTIL)

    def fresh():
        return copy.deepcopy(model.network)

    tuned, merged = (fine_tuned(fresh(), model.tokenizer, training[k::2]) for k in range(2))
    for mine, theirs in zip(merged.parameters(), tuned.parameters(), strict=True):
        mine.data.lerp_(theirs.data, 0.5)
    for name, make in {
        "fine-tuned": lambda: tuned,
        "merged": lambda: merged,
        "permuted": lambda: permuted(fresh()),
        "30% of weights pruned": lambda: with_matrices(
            fresh(), lambda w: w * (w.abs() > w.abs().flatten()[::7].quantile(0.3))
        ),
        "2 of 6 blocks removed": lambda: without_blocks(fresh(), {3, 5}),
        "4 bits": lambda: with_matrices(fresh(), four_bits),
    }.items():
        suspect = stethos.capture(stethos.load(make(), tokenizer=model.tokenizer), prompts)
        judge(name, suspect, DISTIL, [PYTHIA, SMOL], out and f"{out}/fingerprint")


def pruned():
    model = stethos.load(GPT2)
    cut = without_blocks(stethos.load(GPT2).network, {4, 7, 10})
    cut = stethos.load(cut, tokenizer=model.tokenizer)
    result = stethos.compare(model, cut, prompts, out=out and f"{out}/pruned")
    print(f"3 of 12 blocks removed: {result.verdict.code}. {result}")


def first():
    for start_token in (True, False):
        settings = {"pool": "all", "start_token": start_token}
        array = stethos.capture(GPT2, prompts[:24], **settings).values.numpy()
        result = stethos.compare(array[:, 3], array[:, 11], out=out and f"{out}/first")
        print(f"Layers 3 and 11, start token {start_token}: {result.verdict.code}. {result}")


def reshape():
    result = stethos.reshape(DISTIL, training, target="low", steps=80, out=out and f"{out}/reshape")
    print(f"{result.verdict.code}. {result}", *result.history, *result.accuracy, sep="\n  ")
    judge("reshaped", stethos.capture(result.model, prompts), DISTIL, [PYTHIA, SMOL])


if __name__ == "__main__":
    experiments = {f.__name__: f for f in (published, copies, pruned, first, reshape)}
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs=2)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out")
    given = parser.parse_intermixed_args()
    prompts, training, out = sentences(given.files[0])[:200], sentences(given.files[1]), given.out
    for name in given.names or experiments:
        experiments[name]()
