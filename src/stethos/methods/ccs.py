"""Contrast-consistent search (Burns et al., 2022), for many layers, folds and restarts at once."""

import torch
from torch import Tensor

from stethos.methods.product import Multiplier

RESTARTS = 10
_STEPS = 200
_RATE = 0.005  # the paper's 1,000 steps of 0.001 go as far


def normalised(first: Tensor, second: Tensor) -> Tensor:
    """[2, pairs, width]. Each side is standardised by itself, so the side cannot be the feature."""
    sides = torch.stack([first, second])
    spread, mean = torch.std_mean(sides, dim=1, keepdim=True)
    return (sides - mean) * torch.where(spread > 1e-6 * mean.abs(), 1 / spread, 0)


def losses(probabilities: Tensor) -> Tensor:
    """Each pair's inconsistency and lack of confidence, from [..., 2, pairs]."""
    first, second = probabilities.unbind(-2)
    return (first + second - 1).square() + torch.minimum(first, second).square()


def search(layers: list[Tensor], train: Tensor, seed: int = 0) -> Tensor:
    """Logits of [layers, fits, 2, pairs], each from the restart with the least training loss.

    `layers` are normalised pairs of one width, and `train` is [fits, pairs].
    """
    rows = [torch.nn.functional.pad(pairs.flatten(0, 1), (0, 1), value=1) for pairs in layers]
    columns = len(train) * RESTARTS
    forward, backward = (
        [Multiplier(x, columns) for x in rows],
        [Multiplier(x.T, columns) for x in rows],
    )
    start = torch.randn(RESTARTS, rows[0].shape[1], generator=torch.Generator().manual_seed(seed))
    start = torch.nn.functional.normalize(start).to(rows[0])
    weights = start.repeat(len(layers), len(train), 1, 1)
    shares = (train / train.sum(1, True))[:, None, None]

    def logits() -> Tensor:
        each = [times(layer) for times, layer in zip(forward, weights, strict=True)]
        return torch.stack(each).unflatten(-1, (2, -1))  # [layers, fits, restarts, 2, pairs]

    optimiser = torch.optim.AdamW([weights], _RATE, weight_decay=0.01, fused=True)
    for _ in range(_STEPS):
        p = logits().sigmoid_()
        slope = p * (p <= p.flip(-2)) + (p.sum(-2, True) - 1)  # half the loss's, by p
        slope = slope.mul_(p).mul_(1 - p).mul_(shares).flatten(-2)
        weights.grad = torch.stack([times(x) for times, x in zip(backward, slope, strict=True)])
        optimiser.step()
    found = logits()
    best = (losses(found.sigmoid()) * shares[:, 0]).sum(-1).argmin(2)
    return found.take_along_dim(best[..., None, None, None], dim=2)[:, :, 0]


def top_component(differences: Tensor, train: Tensor) -> Tensor:
    """[fits, pairs]: each pair along the main direction in which training pairs differ."""
    found = []
    for rows in train:
        x = differences[rows]
        span = x[:: max(1, len(x) // 8)]
        for _ in range(10):
            span = torch.linalg.qr((x.T @ (x @ span.T)).cpu()).Q.T.to(x)
        found.append(differences @ span[0])
    return torch.stack(found)
