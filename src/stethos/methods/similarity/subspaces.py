"""Measures that align the two spaces: Procrustes and canonical correlations."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stethos.errors import InputError
from stethos.methods.product import linear
from stethos.methods.similarity.layers import Layer


def shape(layer: Layer) -> Tensor:
    """[columns, rows] of norm 1, with no more columns than rows: the rest would be rotated away."""
    columns = layer.centred().T
    if layer.width > len(layer):
        columns = torch.linalg.qr(columns, mode="r").R
    return (columns / columns.square().sum().sqrt()).contiguous()


def procrustes(x: Tensor, y: Tensor) -> Tensor:
    return _singular_values(linear(x, y)).sum()


def _singular_values(matrix: Tensor) -> Tensor:
    if matrix.dtype == torch.float64:
        return torch.linalg.svdvals(matrix)
    # Squaring costs half of float64's digits, and the other half are as many as float32 has.
    wide = (matrix if len(matrix) <= matrix.shape[1] else matrix.T).double()
    return torch.linalg.eigvalsh(wide @ wide.T).clamp(min=0).sqrt()


@dataclass(frozen=True)
class Basis:
    components: Tensor  # [rank, rows], orthonormal
    loadings: Tensor  # [rank, width]: the centred layer is components.T @ loadings


def basis(layer: Layer, variance: float = 1.0) -> Basis:
    """The leading principal components that hold this share of the variance."""
    if len(layer) <= layer.width:
        raise InputError(
            f"CCA needs more rows than columns, and {layer.name} has {len(layer):,} rows and "
            f"{layer.width:,} columns. Add rows, or use cka or procrustes."
        )
    left, sizes, right = torch.linalg.svd(layer.in_float64().centred(), full_matrices=False)
    before = sizes.square().cumsum(0) - sizes.square()
    # A normed layer has a direction that is empty but for rounding. CCA would count it in full.
    real = sizes > sizes[0] * (1e-6 if layer.dtype == torch.float32 else 1e-12)
    kept = real & (before < variance * sizes.square().sum()) if variance < 1 else real
    parts = left.T[kept], sizes[kept, None] * right[kept]
    return Basis(*(part.to(layer.dtype).contiguous() for part in parts))


def mean_correlation(x: Basis, y: Basis) -> Tensor:
    return _singular_values(linear(x.components, y.components)).mean()


def weighted_correlation(x: Basis, y: Basis) -> Tensor:
    """Each canonical correlation counts by how much of x its variate accounts for."""
    turn, correlations, _ = torch.linalg.svd(
        linear(x.components, y.components), full_matrices=False
    )
    weights = (turn.T @ x.loadings).abs().sum(1)
    return weights @ correlations / weights.sum()
