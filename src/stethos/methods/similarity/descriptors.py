"""Numbers that describe one representation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.errors import InputError
from stethos.methods.product import linear
from stethos.methods.similarity.kernels import ranked_distances, unit
from stethos.methods.similarity.layers import Layer, one_layer


def participation_ratio(x: Any) -> float:
    """The effective number of dimensions of [rows, width]: (Σλ)² / Σλ² of its covariance."""
    centred = one_layer(x, "x").centred()
    short = centred if len(centred) < centred.shape[1] else centred.T.contiguous()
    moments = linear(short, short).double()
    return float(moments.trace() ** 2 / moments.square().sum())


def sparsity(x: Any) -> float:
    """Hoyer's sparsity, as a mean over rows: 0 if all units are as active, 1 if only one is."""
    return float(row_sparsity(one_layer(x, "x")).mean())


def row_sparsity(layer: Layer) -> Tensor:
    """A row of zeros counts as 1."""
    root, rows = layer.width**0.5, layer.states.double()
    spread = (rows.abs().sum(1) / rows.norm(dim=1)).nan_to_num(1)
    return (root - spread) / (root - 1 or 1)


def stability(x: Any, *, splits: int = 30, rows: int = 1000, seed: int = 0) -> float:
    """Shesha stability: whether two random halves of the features give the same geometry.

    It is the mean Spearman correlation of their cosine distances, on a sample of at most `rows`.
    It depends on the basis, so a rotation that loses nothing can change it.
    """
    layer, random = one_layer(x, "x"), np.random.default_rng(seed)
    if layer.width < 4 or splits < 1 or rows < 4:
        raise InputError("Stability needs at least 4 columns, 4 rows and 1 split.")
    states = layer.take(np.sort(random.permutation(len(layer))[:rows])).states

    def agreement() -> Tensor:
        order = torch.as_tensor(random.permutation(layer.width), device=states.device)
        first, second = (ranked_distances(Layer(states[:, half], "x")) for half in order.chunk(2))
        return (unit(first) * unit(second)).sum().nan_to_num(0)

    return float(torch.stack([agreement() for _ in range(splits)]).mean())
