"""A linear score of a state, and how unusual that state is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Ragged
from stethos.methods.probes.features import Features
from stethos.stats.measures import Array

_MOST_AXES = 16


@dataclass(frozen=True)
class Detector:
    """With z = (state - centre) * scale, the score is weights . z + bias."""

    centre: Tensor  # [width]
    scale: Tensor
    weights: Tensor
    bias: Tensor  # a number
    axes: Tensor  # [axes, width]: where fitted states spread most, so that distance counts less

    @classmethod
    def of(cls, features: Features, weights: Tensor, negative: Tensor) -> Self:
        """From weights on the raw states. The average negative scores 0."""
        rotation = features.rotation
        rows, varying = len(features.states), float((rotation.scale > 0).sum())
        found = len(rotation.components)
        leading = slice(found - min(_MOST_AXES, found, rows // 8, int(varying) // 4), found)
        variances = rotation.variances[leading]
        # Probabilistic PCA: all other directions share one variance.
        rest = (varying - variances.sum()).clamp(min=1e-2 * varying) / (varying - len(variances))
        discounts = (1 - rest / variances).clamp(min=0).sqrt()
        weights = weights * (rotation.scale > 0)
        return cls(
            rotation.centre,
            rotation.scale,
            (weights / rotation.scale).nan_to_num(),
            -features.project(weights[None], rotation.centre)[negative].mean(),
            rotation.components[leading] * discounts[:, None],
        )

    def to(self, device: torch.device | str) -> Self:
        return type(self)(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def __call__(self, states: Tensor) -> Tensor:
        """[2, rows]: each state's score, and its Mahalanobis distance up to a constant factor."""
        z = (states.float() - self.centre).mul_(self.scale)
        squares = torch.linalg.vecdot(z, z) - (z @ self.axes.T).square_().sum(1)
        return torch.stack([z @ self.weights + self.bias, squares.clamp_(min=0).sqrt_()])


def smoothed(scores: Array, rows: Ragged, window: int) -> Array:
    """Along each row, an average that starts at 0 and moves 1 / window of the way to each score."""
    result = scores / np.float32(window)
    for position in range(1, rows.lengths.max()):
        at = rows.starts[rows.lengths > position] + position
        result[at] += result[at - 1] * (1 - 1 / window)
    return result
