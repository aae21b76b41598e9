"""A concept's direction, its shuffled controls, and whether it holds on other rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stethos.errors import InputError
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array
from stethos.workflows.concept import Concept
from stethos.workflows.task import Task


@dataclass(frozen=True)
class Gaps:
    """How the mean state moves: from the other classes to the positive, or per deviation."""

    vector: Tensor
    shuffled: list[Tensor]
    centre: Tensor
    judged: Task  # the held-out rows, as the positive class against the rest
    states: Tensor  # theirs

    @classmethod
    def of(
        cls, concept: Concept, states: Tensor, shuffles: int, random: np.random.Generator
    ) -> Self:
        labels, held = concept.data.labels, concept.held
        columns = concept.targets(shuffles, random)[..., -1].numpy().T  # the positive class is last
        weights = torch.from_numpy(np.stack([contrast(each, labels.numeric) for each in columns]))
        centre = states[~held].mean(0)
        vector, *shuffled = weights.float() @ (states[~held] - centre) / weights.shape[1]
        if not vector.norm() > 1e-5 * centre.norm():
            raise InputError("The labels' states do not differ here. Choose another --layer.")
        if not labels.numeric:
            positive = (labels.values == concept.classes - 1).astype(np.int64)
            labels = replace(labels, classes=("other", labels.classes[-1]), values=positive)
        judged = Task.whole(labels, concept.data.groups).take(held)
        return cls(vector, [v for v in shuffled if v.any()], centre, judged, states[held])

    def separation(self, vector: Tensor) -> tuple[Estimate | None, float]:
        """The AUROC and p-value of the held-out states along this vector."""
        along = (self.states @ vector.to(self.states)).numpy()[:, None]
        auroc = self.judged.auroc(along)
        return auroc.proportion() if auroc else None, self.judged.p_value(along)


def contrast(labels: Array, numeric: bool) -> Array:
    """Weights whose mean product with any values is such a gap."""
    return (labels - labels.mean()) / ((labels.std() if numeric else labels.var()) or 1)
