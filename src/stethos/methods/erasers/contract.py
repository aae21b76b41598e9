"""What every eraser is fitted from, and what it is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stethos.methods.product import linear

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Eraser:
    """The projection h - left @ right @ (h - centre), which leaves the mean state where it was."""

    left: Tensor  # [width, rank]
    right: Tensor  # [rank, width]
    centre: Tensor  # [width]

    @classmethod
    def orthogonal(cls, directions: Tensor, centre: Tensor) -> Self:
        """Removes the span of these independent directions, given as [width, rank]."""
        basis = torch.linalg.qr(directions.cpu().double())[0].to(centre.device, torch.float32)
        return cls(basis.contiguous(), basis.T.contiguous(), centre.float())

    @property
    def rank(self) -> int:
        return len(self.right)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.left.to(device), self.right.to(device), self.centre.to(device))

    def __call__(self, states: Tensor) -> Tensor:
        here = self.to(states.device)
        along = (states.float() - here.centre) @ here.right.T
        return (states - along @ here.left.T).to(states.dtype)

    def at_random(self, generator: torch.Generator) -> Self:
        """A control: as many directions, drawn at random."""
        return self.orthogonal(torch.randn(self.left.shape, generator=generator), self.centre)


def coded(labels: Tensor, classes: int) -> Tensor:
    """Labels as an eraser takes them: a column for each class, or with 0 classes the number."""
    if not classes:
        return labels[..., None].double()
    return torch.nn.functional.one_hot(labels, classes).double()


class Moments:
    """Means and covariances of states and of several concepts, gathered a batch at a time.

    The first concept is the real one. Any others are controls, which share the work on the states.
    """

    def __init__(self) -> None:
        self.count = 0

    def update(self, states: Tensor, concepts: Tensor) -> Self:
        """States are [rows, width], and concepts [rows, concepts, columns]."""
        if states.is_mps:  # it has no float64
            states = states.cpu()
        for x, z in zip(states.split(_ROWS_AT_ONCE), concepts.split(_ROWS_AT_ONCE), strict=True):
            if not self.count:
                # Sums are taken about the first batch's mean, so that an offset costs no digits.
                self._origins = x.float().mean(0), z.double().mean(0).to(x.device)
            x = x.float() - self._origins[0]
            z = z.to(x.device, torch.float64) - self._origins[1]
            sums = [
                x.sum(0, dtype=torch.float64),
                z.sum(0),
                linear(x.T, x.T).double(),
                torch.einsum("nw,nck->cwk", x.double(), z),
                z.square().sum(0),
            ]
            self._sums: list[Tensor] = [*map(torch.add, self._sums, sums)] if self.count else sums
            self.count += len(x)
        return self

    @property
    def mean(self) -> Tensor:
        return (self._origins[0] + self._sums[0] / self.count).float()

    @property
    def covariance(self) -> Tensor:
        x = self._sums[0] / self.count
        return self._sums[2] / self.count - x.outer(x)

    @property
    def cross(self) -> Tensor:
        """[concepts, width, columns]: of the states with each concept, scaled to variance 1."""
        x, z, _, products, squares = (total / self.count for total in self._sums)
        variances = (squares - z.square()).sum(1).clamp(min=1e-300)
        return (products - x[:, None] * z[:, None]) / variances.sqrt()[:, None, None]

    @property
    def varies(self) -> bool:
        """False where every row has the same state, up to rounding."""
        return bool(self.covariance.trace() > 1e-10 * self.mean.double().square().sum())


Method = Callable[[Moments, int | None], list[Eraser]]
"""Gives an eraser for each concept. All have the rank given, or else the first one's."""
