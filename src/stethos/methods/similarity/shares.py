"""Each row's part in debiased linear CKA: which rows carry it, and how sure it is."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stethos.methods.product import linear
from stethos.methods.similarity.kernels import centred_kernel, gram
from stethos.methods.similarity.layers import FEWEST_ROWS, Layer
from stethos.methods.similarity.linear import LEAST_LEFT
from stethos.stats.measures import Array, Measure, by_group

HEAVY = 5  # times a row's fair share of a layer's kernel
DOMINANT = 0.25  # of the kernel, held by the heavy rows together
FAR = 10  # times the median distance from the layer's centre
MOST_SET_ASIDE = 0.25
_ROUNDS = 4
_MOST_ROWS_BY_KERNEL = 4096


class Shares:
    """The sum of each row of the product of two debiased kernels. A layer's own is kept."""

    def __init__(self) -> None:
        self._own: dict[Layer, Array] = {}

    def own(self, layer: Layer) -> Array:
        if layer not in self._own:
            self._own[layer] = _row_sums(layer, layer)
        return self._own[layer]

    def of_score(self, x: Layer, y: Layer) -> Array:
        """What each row adds to the CKA. They sum to it."""
        joint = self.own(x) if x is y else _row_sums(x, y)
        return joint / np.sqrt(self.own(x).sum() * self.own(y).sum())

    def estimate(self, x: Layer, y: Layer, groups: Array) -> tuple[Measure, Array]:
        """The CKA with each group's influence on it, and each row's part of it.

        Resampling with replacement would repeat rows, and repeated rows inflate CKA.
        """
        parts = self.of_score(x, y)
        score = float(np.clip(parts.sum(), -1, 1))
        weights = sum(self.own(layer) / self.own(layer).sum() for layer in (x, y))
        return Measure(score, by_group(2 * parts - score * weights, groups)), parts

    def dominant(self, layers: Sequence[Layer]) -> Array:
        """The rows that dominate any of these layers, the worst first."""
        weights = np.max([self._dominance(layer) for layer in dict.fromkeys(layers)], axis=0)
        most = min(int(MOST_SET_ASIDE * len(weights)), len(weights) - FEWEST_ROWS)
        return np.argsort(-weights, kind="stable")[: min(most, np.count_nonzero(weights))]

    def _dominance(self, layer: Layer) -> Array:
        """Above 0 for a dominant row. The largest can hide others, so they go in rounds."""
        found, rows, left = np.zeros(len(layer)), np.arange(len(layer)), layer
        for turn in range(_ROUNDS):
            sums = self.own(left) if left is layer else _row_sums(left, left)
            shares = sums / max(sums.sum(), 1e-300)
            heavy = shares > HEAVY / len(rows)
            chosen = heavy & (shares > shares.max() / 10) & (shares[heavy].sum() > DOMINANT)
            chosen |= _far(left)
            found[rows[chosen]] = _ROUNDS - turn + shares[chosen].clip(0, 1)
            rows = rows[~chosen]
            if not chosen.any() or len(rows) < FEWEST_ROWS or not (left := layer.take(rows)).varies:
                break
        return found


def _far(layer: Layer) -> Array:
    """Far rows that are many have no large share each, as with the first tokens of short texts."""
    centred = layer.centred()
    centre = centred[np.random.default_rng(0).permutation(len(layer))[:101]].median(0).values
    distances = centred.sub_(centre).norm(dim=1)
    far = (distances > FAR * distances.median()).cpu().numpy()
    return far & (far.mean() <= MOST_SET_ASIDE)


def _row_sums(x: Layer, y: Layer) -> Array:
    if len(x) <= min(_MOST_ROWS_BY_KERNEL, x.width + y.width):
        kernel = centred_kernel(gram(x))
        sums = kernel.mul_(kernel if x is y else centred_kernel(gram(y)).to(kernel)).sum(1)
        return sums.double().cpu().numpy()
    (left, right), (other_left, other_right) = _factors(x), _factors(y)
    through = linear(other_right.to(left).T.contiguous(), right.T)
    sums = linear(left, through).mul_(other_left.to(left)).sum(1).double()
    diagonal = (left * right).sum(1).double() * (other_left * other_right).sum(1).to(sums)
    if x.dtype == torch.float32 and diagonal.sum() > (1 - LEAST_LEFT[x.dtype]) * sums.sum():
        return _row_sums(x.in_float64(), y.in_float64())
    return (sums - diagonal).cpu().numpy()


def _factors(layer: Layer) -> tuple[Tensor, Tensor]:
    """Two thin matrices whose product is the debiased kernel, off its diagonal."""
    centred, rows = layer.centred(), len(layer)
    norms = centred.square().sum(1, keepdim=True)
    shift = norms / (rows - 2) - norms.sum() / (2 * (rows - 1) * (rows - 2))
    ones = torch.ones_like(shift)
    return torch.cat([centred, shift, ones], 1), torch.cat([centred, ones, shift], 1)
