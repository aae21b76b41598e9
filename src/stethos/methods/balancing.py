"""Matching classes on statistics that might tell them apart for the wrong reason."""

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers
from stethos.methods.probes.contract import Problems
from stethos.methods.probes.features import Features
from stethos.methods.probes.linear import fit_regression

_BIN_WIDTH = 0.4  # in log odds, so that little is left to tell within a bin


def state_statistics(states: Tensor) -> Tensor:
    """Each row's norm, maximum, mean, standard deviation, skewness and kurtosis."""
    return torch.stack([states.norm(dim=1), states.amax(1), *_moments(states)], 1)


def logit_statistics(logits: Tensor) -> Tensor:
    """Each row's entropy, maximum, log-sum-exp, mean, standard deviation, skewness and kurtosis."""
    entropy = torch.special.entr(logits.softmax(1)).sum(1)
    return torch.stack([entropy, logits.amax(1), logits.logsumexp(1), *_moments(logits)], 1)


def with_squares(statistics: Tensor) -> Features:
    """So that a linear probe sees a difference in spread too."""
    spread, mean = torch.std_mean(statistics := statistics.cpu().double(), 0)
    scaled = ((statistics - mean) / spread).where(spread > 1e-6 * mean.abs(), 0).float()
    return Features(torch.cat([scaled, scaled.square()], 1))


def matched(
    statistics: Features, labels: Integers, folds: Integers, random: np.random.Generator
) -> Integers:
    """Rows with as many of each class in every fold and bin of the propensity score."""
    classes = int(labels.max()) + 1
    bins = np.zeros((1, len(labels)))
    if statistics.varies:
        targets = torch.from_numpy(labels)[None]
        problems = Problems(targets, torch.ones_like(targets).bool(), torch.ones(1), classes)
        scores = fit_regression(statistics, problems).scores(statistics)[0].numpy()
        bins = np.round((scores[1:] - scores[0] if classes > 2 else scores) / _BIN_WIDTH)
    cells = np.unique(np.vstack([bins, folds]), axis=1, return_inverse=True)[1]
    kinds = cells * classes + labels
    counts = np.bincount(kinds, minlength=(cells.max() + 1) * classes)
    order = np.lexsort([random.random(len(kinds)), kinds])
    places = np.arange(len(kinds)) - (np.cumsum(counts) - counts)[kinds[order]]
    return np.sort(order[places < counts.reshape(-1, classes).min(1)[cells[order]]])


def _moments(values: Tensor) -> list[Tensor]:
    spread, mean = torch.std_mean(values, 1, correction=0, keepdim=True)
    scaled = (values - mean) / spread.clamp(min=1e-30)
    squares = scaled.square()
    return [mean[:, 0], spread[:, 0], (squares * scaled).mean(1), squares.square().mean(1)]
