"""The recency axis: from the first stage's unit-length centroid to the last's."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize


@dataclass(frozen=True)
class Axis:
    along: Tensor  # [width], of unit length
    across: Tensor  # the first principal component of what that leaves

    @classmethod
    def of(cls, states: Tensor, stages: Tensor) -> Self:
        """From states of [items, width]."""
        first, last = (normalize(states[stages == k].mean(0), dim=0) for k in stages.aminmax())
        along = normalize(last - first, dim=0)
        rest = states - states.mean(0)
        rest -= torch.outer(rest @ along, along)
        across = rest[rest.norm(dim=1).argmax()]
        for _ in range(20):
            across = normalize(rest @ across @ rest, dim=0)
        return cls(along, across * across[across.abs().argmax()].sign())

    def place(self, states: Tensor) -> Tensor:
        """[..., 2]: along the axis and across it. A state's length does not count."""
        return normalize(states, dim=-1) @ torch.stack([self.along, self.across], 1)
