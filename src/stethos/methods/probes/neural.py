"""Probes fitted by Adam: an MLP, and attention pooling over a text's tokens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import torch
from torch import Tensor

from stethos.methods.probes.contract import Fitted, Probe, Problems
from stethos.methods.probes.features import Features, Rotation
from stethos.methods.product import trainable_linear

_HIDDEN = 128
_BATCH = 512
_EPOCHS = 12
_FEWEST_STEPS = 150
_PROBLEMS_AT_ONCE = 10

Forward = Callable[[dict[str, Tensor], Tensor, Tensor | None], Tensor]


@dataclass(frozen=True)
class Network:
    forward: Forward
    weights: dict[str, Tensor]  # each with the problems first
    rotation: Rotation

    def scores(self, features: Features) -> Tensor:
        inputs = _inputs(self.rotation, features)
        if features.owners is not None:
            return self.forward(self.weights, inputs, features.owners)
        return torch.cat([self.forward(self.weights, x, None) for x in inputs.split(4096)], dim=2)

    def __getitem__(self, chosen: slice | Tensor) -> Self:
        return replace(self, weights={name: value[chosen] for name, value in self.weights.items()})


def _inputs(rotation: Rotation, features: Features) -> Tensor:
    """Shrinking the strongest components lets one learning rate suit them all."""
    return rotation(features.states).div_((rotation.variances + 1).sqrt())


def _first_layer(weights: Tensor, inputs: Tensor) -> Tensor:
    """[inputs, problems, units], from one product for all problems."""
    return trainable_linear(inputs, weights.flatten(0, 1)).unflatten(1, weights.shape[:2])


def _mlp(weights: dict[str, Tensor], inputs: Tensor, owners: Tensor | None) -> Tensor:
    hidden = (_first_layer(weights["in"], inputs) + weights["shift"]).relu_()
    return weights["out"] @ hidden.permute(1, 2, 0) + weights["bias"]


def _attention(weights: dict[str, Tensor], inputs: Tensor, owners: Tensor | None) -> Tensor:
    """A learned query weighs the tokens, and a linear probe reads their weighted mean."""
    owners = torch.arange(len(inputs), device=inputs.device) if owners is None else owners
    projected = _first_layer(weights["in"], inputs)
    lengths = torch.bincount(owners)
    relevance = projected[..., :1]
    peaks = torch.segment_reduce(relevance.detach(), "max", lengths=lengths)
    shares = (relevance - peaks[owners]).exp()
    parts = torch.cat([shares, shares * projected[..., 1:]], dim=2)
    sums = parts.new_zeros(len(lengths), *parts.shape[1:]).index_add(0, owners, parts)
    return (sums[..., 1:] / sums[..., :1]).permute(1, 2, 0) + weights["bias"]


def fit_mlp(
    features: Features, problems: Problems, seed: int = 0, start: Fitted | None = None
) -> Network:
    """One hidden layer of ReLUs."""
    random, width = torch.Generator().manual_seed(seed), len(features.rotation.variances)
    weights = {
        "in": torch.randn(_HIDDEN, width, generator=random) / width**0.5,
        "shift": torch.zeros(_HIDDEN),
        "out": torch.randn(problems.outputs, _HIDDEN, generator=random) / _HIDDEN,
    }
    return _train(_mlp, weights, features, problems, random, rate=0.01)


def fit_attention(
    features: Features, problems: Problems, seed: int = 0, start: Fitted | None = None
) -> Network:
    """It starts from equal attention, which is mean pooling."""
    weights = {"in": torch.zeros(1 + problems.outputs, len(features.rotation.variances))}
    random = torch.Generator().manual_seed(seed)
    return _train(_attention, weights, features, problems, random, rate=0.1)


def _train(
    forward: Forward,
    initial: dict[str, Tensor],
    features: Features,
    problems: Problems,
    random: torch.Generator,
    rate: float,
) -> Network:
    inputs = _inputs(features.rotation, features)
    initial |= {"bias": torch.zeros(problems.outputs, 1)}
    rows = problems.train.shape[1]
    steps = max(_FEWEST_STEPS, _EPOCHS * rows // _BATCH)
    batches = list(islice(_batches(rows, random), steps))

    def fit(some: Problems) -> dict[str, Tensor]:
        weights = {
            name: value.to(inputs).expand(len(some), *value.shape).clone().requires_grad_()
            for name, value in initial.items()
        }
        optimiser = torch.optim.Adam(weights.values(), rate, fused=True)
        decay = (some.penalties / some.train.sum(1).clamp(min=1))[:, None, None]
        for step, chosen in enumerate(batch.to(inputs.device) for batch in batches):
            batch = replace(some, targets=some.targets[:, chosen], train=some.train[:, chosen])
            losses = batch.losses(forward(weights, *_rows(inputs, features.owners, chosen)))
            ((losses * batch.train).sum(1) / batch.train.sum(1).clamp(min=1)).sum().backward()
            for name in weights.keys() & {"in", "out"}:
                weights[name].grad.addcmul_(decay, weights[name].detach())  # type: ignore[union-attr]
            optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
            optimiser.step()
            optimiser.zero_grad()
        return {name: value.detach() for name, value in weights.items()}

    with torch.enable_grad():
        starts = range(0, len(problems), _PROBLEMS_AT_ONCE)
        fits = [fit(problems[start : start + _PROBLEMS_AT_ONCE]) for start in starts]
    weights = {name: torch.cat([found[name] for found in fits]) for name in initial}
    return Network(forward, weights, features.rotation)


def _batches(rows: int, random: torch.Generator) -> Iterator[Tensor]:
    while True:
        for batch in torch.randperm(rows, generator=random).tensor_split(-(-rows // _BATCH)):
            yield batch.sort().values


def _rows(inputs: Tensor, owners: Tensor | None, chosen: Tensor) -> tuple[Tensor, Tensor | None]:
    if owners is None:
        return inputs.index_select(0, chosen), None
    tokens = torch.isin(owners, chosen).nonzero()[:, 0]
    return inputs.index_select(0, tokens), torch.searchsorted(chosen, owners[tokens])


MLP = Probe(fit_mlp, (1,))
ATTENTION = Probe(fit_attention, (100, 10, 1))
