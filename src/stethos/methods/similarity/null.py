"""The CKA maps that chance gives: one shuffle of the rows, applied to all layers at once."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from stethos.methods.product import linear
from stethos.methods.similarity.kernels import centred_kernel, gram, unit
from stethos.methods.similarity.layers import Layer
from stethos.stats.measures import Array

_PAIRS_IN_A_SUM = 4096  # so that the entries fetched for them stay in a CPU's cache
_ORDERS_AT_ONCE = 16


def shuffled_maps(xs: Sequence[Layer], ys: Sequence[Layer], orders: Iterable[Array]) -> Array:
    """[orders, len(xs), len(ys)]: debiased CKA with the rows of every y in each order.

    Shuffling rows only moves a kernel's entries, so the kernels are made once. With the layers
    side by side, one look-up fetches a pair of rows for all of them. A constant layer gives 0.
    """
    rows, device = len(xs[0]), xs[0].states.device
    size = _PAIRS_IN_A_SUM * (1 if device.type == "cpu" else 16)
    pairs = torch.triu_indices(rows, rows, 1, device=device)
    upper = pairs[0] * rows + pairs[1]
    fixed = torch.stack([_kernel(x).index_select(0, upper) for x in xs])
    moving = torch.stack([_kernel(y).to(fixed) for y in ys], dim=1)
    parts = list(zip(fixed.split(size, 1), pairs.split(size, 1), strict=True))
    singly = torch.arange(size * _ORDERS_AT_ONCE, device=device)
    maps, orders = [], iter(orders)
    while some := list(islice(orders, _ORDERS_AT_ONCE)):
        places = torch.as_tensor(np.stack(some, axis=1), device=device)
        starts, sums = places * rows, []
        for entries, (first, second) in parts:
            wanted = starts.index_select(0, first).add_(places.index_select(0, second)).flatten()
            # Bags of one: this fetches short rows faster than indexing does.
            fetched = embedding_bag(wanted, moving, singly[: len(wanted)], mode="sum")
            sums.append(linear(entries.contiguous(), fetched.view(len(first), -1).T))
        maps.append(2 * torch.stack(sums).sum(0).view(len(xs), len(some), -1).transpose(0, 1))
    return torch.cat(maps).double().cpu().numpy()


def _kernel(layer: Layer) -> Tensor:
    return (unit(centred_kernel(gram(layer))) * layer.varies).nan_to_num_(0)


def best_pair_test(
    xs: Sequence[Layer], ys: Sequence[Layer], permutations: int, random: np.random.Generator
) -> tuple[float, float, float]:
    """The map's maximum, what shuffles stay under 95% of the time, and the p-value."""
    rows = len(xs[0])
    orders = chain([np.arange(rows)], (random.permutation(rows) for _ in range(permutations)))
    maxima = shuffled_maps(xs, ys, orders).max((1, 2))
    threshold = np.quantile(maxima, 0.95, method="inverted_cdf")
    return float(maxima[0]), float(threshold), float(np.mean(maxima >= maxima[0] - 1e-6))
