"""What every probe takes and gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from stethos.methods.probes.features import Features


@dataclass(frozen=True)
class Problems:
    """Fits that share their features. Folds, penalties and controls are each just more of them."""

    targets: Tensor  # [problems, rows]: class indices, or numbers
    train: Tensor  # [problems, rows]: whether the row is trained on
    penalties: Tensor  # [problems]: the weight of half the squared norm, which is 1 / sklearn's C
    classes: int  # 0 for numbers

    def __len__(self) -> int:
        return len(self.train)

    def __getitem__(self, chosen: slice | Tensor) -> Self:
        return replace(
            self,
            targets=self.targets[chosen],
            train=self.train[chosen],
            penalties=self.penalties[chosen],
        )

    @property
    def outputs(self) -> int:
        """Two classes need one logit, for the second against the first."""
        return self.classes if self.classes > 2 else 1

    def wanted(self) -> Tensor:
        """[problems, outputs, rows]: what perfect predictions would be."""
        if self.classes <= 2:
            return self.targets[:, None].float()
        classes = torch.arange(self.classes, device=self.targets.device)
        return (self.targets[:, None] == classes[:, None]).float()

    def predictions(self, scores: Tensor) -> Tensor:
        """Probabilities, or numbers, from scores of [problems, outputs, rows]."""
        if not self.classes:
            return scores
        return scores.sigmoid() if self.classes == 2 else scores.softmax(1)

    def losses(self, scores: Tensor) -> Tensor:
        """[problems, rows]: the log loss, or half the squared error."""
        if not self.classes:
            return (scores[:, 0] - self.targets).square() / 2
        if self.classes == 2:
            return torch.nn.functional.softplus(scores[:, 0] * (1 - 2 * self.targets))
        return -scores.log_softmax(1).gather(1, self.targets[:, None])[:, 0]

    def chunks(self, values: int) -> Iterator[slice]:
        """Runs of problems whose scores have about so many values, to bound memory."""
        step = max(1, values // (self.outputs * self.train.shape[1]))
        return (slice(start, start + step) for start in range(0, len(self), step))


class Fitted(Protocol):
    def scores(self, features: Features) -> Tensor:
        """[problems, outputs, rows]: logits, or predicted numbers, for these or other rows."""

    def __getitem__(self, chosen: slice | Tensor) -> Self:
        """Some of the problems' probes."""


@dataclass(frozen=True)
class Probe:
    """`fit(features, problems, seed, start)`, where `start` is a like fit that may speed it up."""

    fit: Callable[[Features, Problems, int, Fitted | None], Fitted]
    penalties: tuple[float, ...]  # worth trying, the strongest first
