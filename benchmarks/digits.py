"""Davari et al.'s claims about CKA (arXiv 2210.16156), on scikit-learn's digits.

python benchmarks/digits.py [--out FOLDER] [heart rbf high low first-last wide memorising]
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import stethos

EXPERIMENTS = ("heart", "rbf", "high", "low", "first-last", "wide", "memorising")


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(x + self.body(x))


class Classifier(nn.Module):
    def __init__(self, width=64, depth=13):
        super().__init__()
        self.stem, self.head = nn.Linear(64, width), nn.Linear(width, 10)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))

    def forward(self, images):
        return self.head(self.blocks(self.stem(images)))


def trained(images, labels, steps, seed, width=64):
    torch.manual_seed(seed)
    network = Classifier(width)
    optimiser = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 2e-3 * min(1, step / 50) * (1 - step / steps)
        rows = torch.randint(len(images), (128,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
        optimiser.step()
    fit = (network(images).argmax(1) == labels).float().mean()
    print(f"Width {width}, {steps} steps: {fit:.1%} of its own training labels")
    return network.eval()


def main(names, out):
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(images))
    images, labels = torch.tensor(images[order] / 16).float(), torch.tensor(labels[order])
    own = images[:600], labels[:600]  # the studies get only images that no network was trained on
    data = {"input": images[600:], "label": labels[600:].tolist()}
    network = trained(*own, 400, seed=0)
    for name in names:
        if name == "memorising":
            others = {
                "retrained": trained(*own, 400, seed=1),
                "memorising": trained(own[0], own[1][torch.randperm(600)], 1500, seed=2),
                "untrained": trained(*own, 0, seed=3),
            }
            for kind, other in others.items():
                found = stethos.compare(network, other, data, out=out and f"{out}/{kind}")
                print(f"{kind}: {found}\n  CKA", *(f"{p.cka.value:.2f}" for p in found.pairs))
                for side in found.probes.layers:
                    print("  probe", *(f"{fit.value:.2f}" for fit in side))
            continue
        settings = {"target": name}
        if name == "rbf":
            settings = {"target": "heart", "kernel": "rbf"}
        if name == "wide":
            settings = {"other": trained(*own, 400, seed=4, width=256)}
        for seed in range(5 if name == "heart" else 1):
            folder = out and f"{out}/{name}-{seed}"
            result = stethos.reshape(network, data, **settings, seed=seed, out=folder)
            print(f"{name}, seed {seed}: {result} Correlation {result.correlation}.")
            for row in result.accuracy:
                print(f"  {row.inputs}: {row.before.value:.1%} to {row.after.value:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out")
    given = parser.parse_args()
    main(given.names or EXPERIMENTS, given.out)
