"""Simple things about the states that might be all that the probe reads."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stethos.methods.balancing import with_squares
from stethos.methods.probes.features import Features
from stethos.studies.recency.analysis import Analysis
from stethos.studies.recency.result import Check

COMPONENTS = 10


def checks(analysis: Analysis, states: Tensor) -> list[Check]:
    """From the first and last stage's states, [items, width]."""
    units, centred = normalize(states), states - states.mean(0)
    count = min(COMPONENTS, states.shape[1] // 2)
    top = torch.linalg.eigh((centred.T @ centred).cpu()).eigenvectors[:, -count:].to(states)
    views = {
        "The norm": (with_squares(states.norm(dim=1, keepdim=True)), Features(units)),
        f"The top {count} principal components": (
            Features(centred @ top),
            Features(centred - centred @ top @ top.T),
        ),
        "The mean cosine with other states": (
            with_squares(units @ units.mean(0)[:, None]),
            Features(
                units - (units @ (middle := normalize(units.mean(0), dim=0)))[:, None] * middle
            ),
        ),
    }
    found = []
    for name, pair in views.items():
        alone, without = (
            analysis.task.accuracy(analysis.sweep.cross_validated(view)) for view in pair
        )
        found.append(Check(name=name, alone=alone, without=without))
    return found


def cosines(states: Tensor, stages: Tensor) -> list[list[float]]:
    """The mean cosine between two different items, for each pair of stages."""
    members = torch.nn.functional.one_hot(stages).T.double()
    sums, sizes = members @ normalize(states.cpu().double()), members.sum(1)
    return ((sums @ sums.T - sizes.diag()) / (sizes.outer(sizes) - sizes.diag())).tolist()
