"""Linear CKA for all pairs of layers, in memory that does not grow with the square of the rows."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from stethos.methods.product import linear
from stethos.methods.similarity.layers import Layer

_TILE = 352
_ROWS_AT_ONCE = 4096
# Debiasing subtracts. Where less than this share is left, the type has too few digits for it.
LEAST_LEFT = {torch.float32: 0.03, torch.float64: 1e-13}


def cka_map(xs: Sequence[Layer], ys: Sequence[Layer], *, debiased: bool = True) -> Tensor:
    """NaN for a layer whose debiased kernel is empty, as when all its rows but one are equal."""
    layers = list(dict.fromkeys([*xs, *ys]))
    left, right = ([layers.index(layer) for layer in side] for side in (xs, ys))
    pairs = {(min(pair), max(pair)) for pair in product(left, right)}
    pairs |= {(index, index) for index in range(len(layers))}
    rows = len(layers[0])
    by_gram = rows * sum(layer.width for layer in layers) / 2
    by_covariance = sum(layers[i].width * layers[j].width for i, j in pairs)
    hsic, norms = _by_gram(layers) if by_gram < by_covariance else _by_covariance(layers, pairs)
    own = hsic.diagonal()
    if debiased:
        whole, sums = own, norms.sum(1)
        hsic = hsic - rows / (rows - 2) * norms @ norms.T
        hsic += sums.outer(sums) / ((rows - 1) * (rows - 2))
        own = hsic.diagonal()
        lost = own <= LEAST_LEFT[layers[0].dtype] * whole
        if lost.any() and layers[0].dtype == torch.float32:
            precise = [layer.in_float64() for layer in layers]
            return cka_map([precise[i] for i in left], [precise[j] for j in right])
        own = own.masked_fill(lost, torch.nan)
    return (hsic / own.outer(own).sqrt())[left][:, right].clamp(-1, 1)


def _by_gram(layers: list[Layer]) -> tuple[Tensor, Tensor]:
    """The inner products of the Gram matrices, a tile of each at a time, and their diagonals."""
    rows, like = len(layers[0]), layers[0].centred(slice(1))
    size = -(-rows // -(-rows // _TILE))
    inner = like.new_zeros(len(layers), len(layers), dtype=torch.float64)
    norms = inner.new_empty(len(layers), rows)
    room = like.new_empty(size * len(layers) * size)
    for start in range(0, rows, size):
        near = [layer.centred(slice(start, start + size)) for layer in layers]
        for other in range(start, rows, size):
            shape = len(near[0]), len(layers), min(size, rows - other)
            tiles = room[: shape[0] * shape[1] * shape[2]].view(shape)
            for index, (layer, these) in enumerate(zip(layers, near, strict=True)):
                those = these if other == start else layer.centred(slice(other, other + size))
                tiles[:, index] = linear(these, those)
            if other == start:
                norms[:, start : start + size] = tiles.diagonal(0, 0, 2)
            inner.add_((tiles @ tiles.mT).sum(0, dtype=torch.float64), alpha=1 + (other > start))
    return inner, norms


def _by_covariance(layers: list[Layer], pairs: set[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """The same through the features' covariances, which is cheaper where rows are many."""
    parts = [slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(layers[0]), _ROWS_AT_ONCE)]
    norms = torch.stack(
        [torch.cat([layer.centred(part).square_().sum(1) for part in parts]) for layer in layers]
    ).double()
    inner = norms.new_zeros(len(layers), len(layers))
    for i, layer in enumerate(layers):
        columns = [layer.centred(part).T.contiguous() for part in parts]
        for j in (j for first, j in pairs if first == i):
            sums = (
                linear(mine, layers[j].centred(part).T)
                for mine, part in zip(columns, parts, strict=True)
            )
            covariance = sum(sums, next(sums))
            inner[i, j] = inner[j, i] = covariance.square_().sum(1).sum(dtype=torch.float64)
    return inner, norms
