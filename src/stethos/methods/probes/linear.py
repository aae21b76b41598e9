"""Linear probes: logistic or ridge regression, and the difference of class means."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from stethos.methods.probes.contract import Fitted, Probe, Problems
from stethos.methods.probes.features import Features
from stethos.methods.probes.solver import solve
from stethos.methods.product import linear


@dataclass(frozen=True)
class Linear:
    """score = weights . (state - centre) + bias"""

    weights: Tensor  # [problems, outputs, width]
    bias: Tensor  # [problems, outputs]
    centre: Tensor
    solution: Tensor | None = None  # in the solver's coordinates, to start another fit from

    def scores(self, features: Features) -> Tensor:
        projected = features.project(self.weights.flatten(0, 1), self.centre)
        return (projected.T.unflatten(0, self.bias.shape) + self.bias[..., None]).contiguous()

    def __getitem__(self, chosen: slice | Tensor) -> Self:
        solution = None if self.solution is None else self.solution[chosen]
        return replace(
            self, weights=self.weights[chosen], bias=self.bias[chosen], solution=solution
        )


def fit_regression(
    features: Features, problems: Problems, seed: int = 0, start: Fitted | None = None
) -> Linear:
    """scikit-learn's LogisticRegression, or Ridge for numbers, on standardised states."""
    solution = solve(features.design, problems, getattr(start, "solution", None))
    weights = features.from_design(solution[..., :-1])
    return Linear(weights, solution[..., -1], features.mean, solution)


def fit_mean_difference(
    features: Features, problems: Problems, seed: int = 0, start: Fitted | None = None
) -> Linear:
    """The nearest class mean. Logits are scaled by the spread along the lines between means."""
    classes = torch.arange(problems.classes, device=problems.train.device)
    members = (problems.targets[:, None] == classes[:, None]) & problems.train[:, None]
    counts = members.sum(2).float()
    means = linear(members / counts.clamp(min=1)[..., None], (features.states - features.mean).T)
    means -= (middle := means.mean(1, True))
    along = Linear(means, -(means * middle).sum(2), features.mean)
    gram = means @ means.mT
    expected = gram.gather(2, problems.targets[:, None].expand(-1, problems.classes, -1))
    residuals = (along.scores(features) - expected).square().sum(1) * problems.train
    norms = gram.diagonal(dim1=1, dim2=2)
    variance = residuals.sum(1) / counts.sum(1) / norms.sum(1).clamp(min=1e-30)
    variance = (variance + 1e-6 * norms.mean(1)).clamp(min=1e-30)[:, None]
    weights = means / variance[..., None]
    bias = (along.bias - norms / 2) / variance + counts.clamp(min=1e-9).log()
    if problems.classes == 2:
        weights, bias = weights.diff(dim=1), bias.diff(dim=1)
    return Linear(weights, bias, features.mean)


def class_gap(probe: Linear, features: Features, labels: Tensor) -> Tensor:
    """The first probe's direction, as long as the gap between the classes' means along it.

    For numbers, the gap is what two standard deviations of the label make.
    """
    unit = torch.nn.functional.normalize(probe.weights[0, 0], dim=0)
    along = features.project(unit[None], features.mean)[:, 0]
    centred = (labels.double() - labels.double().mean()).float().to(along.device)
    step = 2 * centred.std() if labels.is_floating_point() else 1
    return unit * (along @ centred) / (centred @ centred) * step


LOGISTIC = Probe(fit_regression, (1e4, 1e3, 100, 10, 1))
RIDGE = Probe(fit_regression, (1e5, 1e4, 1e3, 100, 10, 1, 0.1))
MEAN_DIFFERENCE = Probe(fit_mean_difference, (0,))
