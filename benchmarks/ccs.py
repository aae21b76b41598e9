"""The search of CCS over layers and ten restarts, beside a loop of Adam fits.

python benchmarks/ccs.py [--layers 4 8 12]
"""

import argparse

import torch
from timing import race

import stethos
from stethos.methods import ccs


def loop_of_fits(layers, train, steps, rate):
    """Each restart of each layer by itself, with autograd, as the paper's code does it."""
    found = []
    for pairs in layers:
        fits, x = [], pairs[:, train]
        for _ in range(ccs.RESTARTS):
            probe = torch.nn.Linear(pairs.shape[-1], 1)
            optimiser = torch.optim.AdamW(probe.parameters(), rate, weight_decay=0.01, fused=True)
            for _ in range(steps):
                loss = ccs.losses(probe(x)[..., 0].sigmoid()).mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            fits.append((loss.item(), probe(pairs)[..., 0].detach()))
        found.append(min(fits, key=lambda fit: fit[0])[1])
    return torch.stack(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=list(range(1, 13)))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    first, second = (
        stethos.capture("openai-community/gpt2", "example:cities", text=side)
        for side in ("text", "negated")
    )
    layers = [ccs.normalised(first.layer(k), second.layer(k)) for k in given.layers]
    train = torch.arange(len(first)) < 0.8 * len(first)

    def agreement(*results):
        theirs, ours = (ccs.losses(logits[..., ~train].sigmoid()).mean() for logits in results)
        return f"held-out loss {theirs:.3f} and {ours:.3f}"

    torch.manual_seed(0)
    for name, steps, rate in (("the paper's steps", 1000, 0.001), ("our steps", 200, 0.005)):
        race(
            f"{len(layers)} layers, {len(first)} pairs, a loop with {name}",
            lambda steps=steps, rate=rate: loop_of_fits(layers, train, steps, rate),
            lambda: ccs.search(layers, train[None])[:, 0],
            agreement,
            given.rounds,
        )
