"""Projecting onto a probe's null space: once, or again and again (INLP, Ravfogel et al. 2020).

The probe is a ridge classifier or regression, which needs nothing but the moments.
"""

from functools import partial

import torch
from torch import Tensor

from stethos.methods.erasers.contract import Eraser, Moments

_RIDGE = 0.1  # of the mean variance
_CHANCE = 0.01  # the share of the concept's variance under which a probe has found nothing


def _projections(moments: Moments, rank: int | None = None, *, once: bool) -> list[Eraser]:
    penalised = moments.covariance
    penalised.diagonal().add_((_RIDGE * penalised.diagonal().mean()).clamp(min=1e-30))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(penalised))
    erasers = []
    for cross in moments.cross:
        most, chance = (max(1, len(inverse) - 1), _CHANCE) if rank is None else (rank, 0)
        erasers.append(
            Eraser.orthogonal(_directions(inverse, cross, most, chance, once), moments.mean)
        )
        rank = erasers[0].rank
    return erasers


def _directions(inverse: Tensor, cross: Tensor, most: int, chance: float, once: bool) -> Tensor:
    """The weights of one probe after another, each confined to what the earlier ones left."""
    found = cross[:, :0]
    while found.shape[1] < most:
        weights = inverse @ cross
        if found.shape[1] and (once or (weights * cross).sum() < chance):
            break
        basis, strengths, _ = torch.linalg.svd(weights, full_matrices=False)
        basis = basis[:, : min(int((strengths > 1e-6 * strengths[0]).sum()), most - found.shape[1])]
        if not basis.shape[1]:
            break
        found = torch.cat([found, basis], dim=1)
        # The inverse within the remaining subspace, by a low-rank update instead of a new solve.
        through = inverse @ basis
        inverse = inverse - through @ torch.linalg.pinv(basis.T @ through) @ through.T
    return found


nullspace = partial(_projections, once=True)
inlp = partial(_projections, once=False)
