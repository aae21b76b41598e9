"""LEACE (Belrose et al. 2023): the least change after which no linear probe beats a constant."""

import torch
from torch import Tensor

from stethos.methods.erasers.contract import Eraser, Moments


def leace(moments: Moments, rank: int | None = None) -> list[Eraser]:
    """With C the cross-covariance and S the covariance, it removes C (C' S^-1 C)^+ C' S^-1.

    That is the paper's whiten, project and unwhiten, at the cost of one Cholesky factor.
    """
    factor = torch.linalg.cholesky(_shrunk(moments.covariance, moments.count))
    erasers: list[Eraser] = []
    for cross in moments.cross:
        whitened = torch.linalg.solve_triangular(factor, cross, upper=False)
        basis, strengths, _ = torch.linalg.svd(whitened, full_matrices=False)
        rank = int((strengths > 1e-6).sum()) if rank is None else rank
        basis = basis[:, :rank]
        right = torch.linalg.solve_triangular(factor.T, basis, upper=True).T
        erasers.append(Eraser((factor @ basis).float(), right.float(), moments.mean))
    return erasers


def _shrunk(covariance: Tensor, rows: int) -> Tensor:
    """Pulled towards a sphere by the optimal amount of Bodnar, Gupta and Parolya (2014)."""
    trace, width = covariance.trace(), len(covariance)
    uneven = (covariance.square().sum() - trace**2 / width).clamp(min=1e-300)
    pull = (trace**2 / rows / uneven).clamp(1e-5, 1)  # the floor outweighs float32's rounding
    shrunk = (1 - pull) * covariance
    shrunk.diagonal().add_((pull * trace / width).clamp(min=1e-30))
    return shrunk
