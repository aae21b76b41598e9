"""Penalised logistic and least-squares fits, all advanced together.

Nonlinear conjugate gradients, preconditioned by the design's spectrum. A step costs two matrix
products, whatever the number of problems, and problems drop out as they converge.
"""

import torch
from torch import Tensor

from stethos.methods.probes.contract import Problems
from stethos.methods.probes.features import Design

TOLERANCE = 1e-5  # of the objective, that the next step is still expected to gain
_MOST_STEPS = 1000
_INTERCEPT_PENALTY = 1e-3  # keeps it finite for a class that a fold never saw


def solve(design: Design, problems: Problems, start: Tensor | None = None) -> Tensor:
    """Weights of [problems, outputs, coordinates]."""
    shape = len(problems), problems.outputs, len(design.spectrum)
    weights = design.spectrum.new_zeros(shape) if start is None else start.clone()
    for chunk in problems.chunks(1 << 22 if weights.is_cpu else 1 << 27):
        _descend(design, problems[chunk], weights[chunk])
    return weights


def _descend(design: Design, problems: Problems, solution: Tensor) -> None:
    ridge = problems.penalties[:, None, None].repeat(1, 1, solution.shape[-1])
    ridge[..., -1] = _INTERCEPT_PENALTY if problems.classes else 1e-6
    mask, wanted = problems.train[:, None].float(), problems.wanted()
    weights = solution.clone()
    scores = design.times(weights).contiguous()
    objective = _objective(problems, mask, scores, ridge, weights)
    active = torch.arange(len(problems), device=weights.device)
    direction = previous = torch.zeros_like(weights)
    decrement = torch.full_like(objective, torch.inf)

    for _ in range(_MOST_STEPS):
        predicted = problems.predictions(scores)
        gradient = design.times_transposed((predicted - wanted).mul_(mask)).addcmul_(ridge, weights)
        curvature = (1 - predicted).mul_(predicted).mul_(mask) if problems.classes else mask
        descent = _precondition(gradient, curvature.sum(2, True) * design.spectrum + ridge)
        momentum = (_dot(descent, gradient - previous) / decrement).nan_to_num_(0, 0).clamp_(min=0)
        decrement, previous = _dot(descent, gradient), gradient
        direction = momentum * direction - descent

        unfinished = (decrement > TOLERANCE * objective).flatten()
        # Dropping problems copies every array, so it waits until a quarter have converged.
        if 4 * (remaining := int(unfinished.sum())) <= 3 * len(active):
            solution[active] = weights
            if not remaining:
                return
            kept = unfinished.nonzero()[:, 0]
            problems, active = problems[kept], active[kept]
            ridge, mask, wanted, scores = ridge[kept], mask[kept], wanted[kept], scores[kept]
            weights, direction, previous = weights[kept], direction[kept], previous[kept]
            objective, decrement = objective[kept], decrement[kept]
            predicted, curvature = predicted[kept], curvature[kept]

        change = design.times(direction)
        if problems.classes > 2:
            weighted = predicted.mul_(change)
            spread = (weighted * change).sum(1, True) - weighted.sum(1, True).square_()
            bend = _dot(spread, mask)
        else:
            bend = _dot(curvature * change, change)
        bend += _dot(ridge * direction, direction)
        step = (-_dot(previous, direction) / bend).nan_to_num_(0, 0, 0)  # Newton's, on this line
        for _ in range(20):
            trial = scores.addcmul(step, change), weights.addcmul(step, direction)
            reached = _objective(problems, mask, trial[0], ridge, trial[1])
            if not (overshot := reached > objective * (1 + 1e-5)).any():
                break
            step = torch.where(overshot, step / 3, step)
        (scores, weights), objective = trial, reached
    solution[active] = weights


def _precondition(gradient: Tensor, hessian: Tensor) -> Tensor:
    descent = gradient / hessian
    if gradient.shape[1] > 1:  # adding one vector to every class changes nothing, so never do
        descent -= descent.sum(1, True) / hessian.reciprocal().sum(1, True) / hessian
    return descent


def _objective(
    problems: Problems, mask: Tensor, scores: Tensor, ridge: Tensor, weights: Tensor
) -> Tensor:
    return _dot(problems.losses(scores)[:, None], mask) + _dot(ridge * weights, weights) / 2


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)
