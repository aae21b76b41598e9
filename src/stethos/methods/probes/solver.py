"""Penalised logistic and least-squares fits, all advanced together.

Nonlinear conjugate gradients, preconditioned by the design's spectrum. A step costs two matrix
products, whatever the number of problems, and problems drop out as they converge.
"""

import torch
from torch import Tensor

from stethos.methods.probes.contract import Problems
from stethos.methods.probes.features import Design

TOLERANCE = 1e-4  # of the objective, that the next step is still expected to gain
_MOST_STEPS = 1000
_SMALL = 30_000  # scores, below which an operation takes no less time
_INTERCEPT_PENALTY = 1e-3  # keeps it finite for a class that a fold never saw


def solve(design: Design, problems: Problems, start: Tensor | None = None) -> Tensor:
    """Weights of [problems, outputs, coordinates]."""
    shape = len(problems), problems.outputs, len(design.spectrum)
    weights = design.spectrum.new_zeros(shape) if start is None else start.clone()
    for chunk in problems.chunks(1 << 22 if weights.is_cpu else 1 << 27):
        _descend(design, problems[chunk], weights[chunk])
    return weights


def _descend(design: Design, problems: Problems, solution: Tensor) -> None:
    """Arrays of [problems, outputs, rows] are the large ones, so they are changed in place."""
    ridge = problems.penalties[:, None, None].repeat(1, 1, solution.shape[-1])
    ridge[..., -1] = _INTERCEPT_PENALTY if problems.classes else 1e-6
    kind = _Softmax if problems.classes > 2 else _Logistic if problems.classes else _Squares
    loss, weights = kind(problems), solution.clone()
    scores = design.times(weights).contiguous()
    objective = loss.at(scores) + _dot(ridge * weights, weights) / 2
    active = torch.arange(len(problems), device=weights.device)
    direction, previous = torch.zeros_like(weights), torch.zeros_like(weights)
    decrement = torch.full_like(objective, torch.inf)

    for _ in range(_MOST_STEPS):
        gradient = loss.gradient(design).addcmul_(ridge, weights)
        descent = _precondition(gradient, torch.addcmul(ridge, loss.curvature(), design.spectrum))
        before, decrement = decrement, _dot(descent, gradient)
        momentum = ((decrement - _dot(descent, previous)) / before).nan_to_num_(0, 0).clamp_(min=0)
        direction, previous = direction.mul_(momentum).sub_(descent), gradient

        unfinished = (decrement > TOLERANCE * objective).flatten()
        # Dropping problems copies every array, so it waits until that saves more than it costs.
        remaining = int(unfinished.sum())
        saving = (len(active) - remaining) * scores[0].numel()
        if not remaining or (saving > _SMALL and 4 * remaining <= 3 * len(active)):
            solution[active] = weights
            if not remaining:
                return
            kept = unfinished.nonzero()[:, 0]
            problems, active, ridge, scores = (
                problems[kept],
                active[kept],
                ridge[kept],
                scores[kept],
            )
            weights, direction, previous = weights[kept], direction[kept], previous[kept]
            objective, decrement, loss = objective[kept], decrement[kept], kind(problems)
            loss.at(scores)

        change = design.times(direction)
        bend = loss.bend(change) + _dot(ridge * direction, direction)
        step = (-_dot(previous, direction) / bend).nan_to_num_(0, 0, 0)  # Newton's, on this line
        move = step
        for _ in range(20):
            weights.addcmul_(move, direction)
            reached = loss.at(scores.addcmul_(move, change)) + _dot(ridge * weights, weights) / 2
            if not (overshot := reached > objective * (1 + 1e-5)).any():
                break
            move = step * overshot * (-2 / 3)
            step = step + move
        objective = reached
    solution[active] = weights


class _Squares:
    """A loss at some scores, and its derivatives there."""

    def __init__(self, problems: Problems) -> None:
        self.mask, self.targets = problems.train[:, None].float(), problems.targets[:, None]

    def at(self, scores: Tensor) -> Tensor:
        self.residuals, self.second = (scores - self.targets).mul_(self.mask), self.mask
        return _dot(self.residuals, self.residuals) / 2

    def gradient(self, design: Design) -> Tensor:
        return design.times_transposed(self.residuals)

    def curvature(self) -> Tensor:
        """Each output's second derivative, summed over rows."""
        return self.second.sum(2, True)

    def bend(self, change: Tensor) -> Tensor:
        """The second derivative along a change of the scores."""
        return _dot(self.second * change, change)


class _Logistic(_Squares):
    def __init__(self, problems: Problems) -> None:
        super().__init__(problems)
        self.signs = (1 - 2 * self.targets) * self.mask

    def at(self, scores: Tensor) -> Tensor:
        margins = scores * self.signs
        wrong = margins.sigmoid()
        self.residuals, self.second = wrong * self.signs, (1 - wrong).mul_(wrong).mul_(self.mask)
        return _dot(torch.nn.functional.softplus(margins), self.mask)


class _Softmax(_Squares):
    def at(self, scores: Tensor) -> Tensor:
        self.shares = scores.softmax(1)
        right = self.shares.gather(1, self.targets)
        self.shares.mul_(self.mask)
        return -_dot(right.clamp_(min=1e-37).log_(), self.mask)

    def gradient(self, design: Design) -> Tensor:
        gradient = design.times_transposed(self.shares.scatter_add_(1, self.targets, -self.mask))
        self.shares.scatter_add_(1, self.targets, self.mask)
        return gradient

    def curvature(self) -> Tensor:
        squares = torch.linalg.vector_norm(self.shares, dim=2, keepdim=True).square_()
        return (self.shares.sum(2, True) - squares).clamp_(min=0)

    def bend(self, change: Tensor) -> Tensor:
        means = self.shares.mul_(change).sum(1, True)
        return self.shares.mul_(change).sum((1, 2), True) - _dot(means, means)


def _precondition(gradient: Tensor, hessian: Tensor) -> Tensor:
    descent = gradient / hessian
    if gradient.shape[1] > 1:  # adding one vector to every class changes nothing, so never do
        descent -= descent.sum(1, True) / hessian.reciprocal().sum(1, True) / hessian
    return descent


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)
