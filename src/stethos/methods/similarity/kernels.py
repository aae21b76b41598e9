"""Matrices with a value for each pair of rows. Most measures are a cosine between two of them."""

import numpy as np
import torch
from torch import Tensor

from stethos.methods.product import linear
from stethos.methods.similarity.layers import Layer

_DISTANCES_AT_ONCE = 1 << 24


def centred_kernel(kernel: Tensor, debiased: bool = True) -> Tensor:
    """Double centring, or Székely and Rizzo's U-centring, whose inner product is unbiased HSIC."""
    rows = len(kernel)
    if debiased:
        sums = kernel.sum(1) - kernel.diagonal()
        shift = sums / (rows - 2) - sums.sum() / (2 * (rows - 1) * (rows - 2))
    else:
        shift = kernel.mean(1) - kernel.mean() / 2
    centred = (kernel - shift).sub_(shift[:, None])
    return centred.fill_diagonal_(0) if debiased else centred


def gram(layer: Layer) -> Tensor:
    centred = layer.centred()
    return linear(centred, centred)


def squared_distances(gram: Tensor) -> Tensor:
    norms = gram.diagonal()
    return (norms + norms[:, None]).sub_(gram, alpha=2).clamp(min=0)


def rbf(gram: Tensor, bandwidth: float = 1.0) -> Tensor:
    """The Gaussian kernel at the median distance, less 1, which centring would remove."""
    distances = squared_distances(gram)
    flat = distances.flatten()
    lower = flat.median()  # torch gives the lower of the two middle values
    median = (lower - (-flat).median()) / 2
    median = median.where(median > 1e-6 * gram.diagonal().median(), torch.nan)  # most rows equal
    return (distances / (-2 * bandwidth**2 * median)).expm1()


def directions(layer: Layer, *, pearson: bool = False) -> Layer:
    """Rows of length 1, whose distances rank as cosine (or Pearson) distances do.

    They are centred in float64, so that an offset common to all rows costs no digits.
    """
    rows = layer.states.double()
    rows = rows - rows.mean(1, keepdim=True) if pearson else rows
    units = torch.nn.functional.normalize(rows, dim=1, eps=1e-300)
    return Layer(units.sub_(units.mean(0)).to(layer.dtype), layer.name)


def ranked_distances(layer: Layer, *, pearson: bool = False) -> Tensor:
    """The centred rank of each pair's distance. Their cosine is Spearman's correlation."""
    from scipy.stats import rankdata

    distances = squared_distances(gram(directions(layer, pearson=pearson))).cpu().numpy()
    ranks = rankdata(distances[np.tri(len(layer), k=-1, dtype=bool)])
    return torch.from_numpy(ranks - (len(ranks) + 1) / 2).to(layer.states.device, layer.dtype)


def neighbours(layer: Layer, k: int) -> Tensor:
    """[rows, k]: each row's nearest others by cosine."""
    points = directions(layer).centred()
    bias, found = points.square().sum(1) / -2, []
    step = max(1, _DISTANCES_AT_ONCE // len(points))
    for start in range(0, len(points), step):
        closeness = linear(points[start : start + step], points, bias)
        closeness.diagonal(start).fill_(-torch.inf)
        found.append(closeness.topk(k, sorted=False).indices)
    return torch.cat(found)


def unit(values: Tensor) -> Tensor:
    """Flattened, and of length 1."""
    return values.flatten() / values.square().sum().sqrt()
