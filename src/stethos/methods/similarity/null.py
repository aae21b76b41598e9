"""The CKA maps that chance gives: one shuffle of the rows, applied to all layers at once."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from stethos.methods.similarity.kernels import centred_kernel, gram, unit
from stethos.methods.similarity.layers import Layer
from stethos.stats.measures import Array

_PAIRS_IN_A_SUM = 1024
_SUMS_AT_ONCE = 32


def shuffled_maps(xs: Sequence[Layer], ys: Sequence[Layer], orders: Iterable[Array]) -> Array:
    """[orders, len(xs), len(ys)]: debiased CKA with the rows of every y in each order.

    Shuffling rows only moves a kernel's entries, so the kernels are made once. With the layers
    side by side, one look-up fetches a pair of rows for all of them. A constant layer gives 0.
    """
    rows, device = len(xs[0]), xs[0].states.device
    pairs = torch.triu_indices(rows, rows, 1, device=device)
    # The filler is the pair (0, 0), where a debiased kernel is 0.
    first, second = torch.nn.functional.pad(pairs, (0, -pairs.shape[1] % _PAIRS_IN_A_SUM))
    upper = first * rows + second
    fixed = torch.stack([_kernel(x)[upper].view(-1, _PAIRS_IN_A_SUM) for x in xs], dim=1)
    moving = torch.stack([_kernel(y).to(fixed) for y in ys], dim=1)
    step = _SUMS_AT_ONCE if fixed.is_cpu else len(fixed)
    maps = []
    for order in orders:
        places = torch.as_tensor(order, device=device)
        wanted = (places * rows).index_select(0, first).add_(places.index_select(0, second))
        sums = [
            (part @ moving.index_select(0, index).view(len(part), -1, len(ys))).sum(0)
            for part, index in zip(
                fixed.split(step), wanted.split(step * _PAIRS_IN_A_SUM), strict=True
            )
        ]
        maps.append(2 * torch.stack(sums).sum(0))
    return torch.stack(maps).double().cpu().numpy()


def _kernel(layer: Layer) -> Tensor:
    return (unit(centred_kernel(gram(layer))) * layer.varies).nan_to_num_(0)


def best_pair_test(
    xs: Sequence[Layer], ys: Sequence[Layer], permutations: int, random: np.random.Generator
) -> tuple[float, float, float]:
    """The map's maximum, what shuffles stay under 95% of the time, and the p-value."""
    rows = len(xs[0])
    orders = [np.arange(rows), *(random.permutation(rows) for _ in range(permutations))]
    maxima = shuffled_maps(xs, ys, orders).max((1, 2))
    threshold = np.quantile(maxima, 0.95, method="inverted_cdf")
    return float(maxima[0]), float(threshold), float(np.mean(maxima >= maxima[0] - 1e-6))
