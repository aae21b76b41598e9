"""How alike two representations are, from arrays of any framework."""

import math
from collections.abc import Callable
from typing import Any

from stethos.errors import InputError
from stethos.methods.similarity.descriptors import participation_ratio, sparsity, stability
from stethos.methods.similarity.layers import as_layers, one_layer
from stethos.methods.similarity.measures import measure_named
from stethos.methods.similarity.profile import sensitivity, translation_limit
from stethos.notices import notify
from stethos.stats.measures import Array

__all__ = [
    "participation_ratio",
    "sensitivity",
    "similarity",
    "similarity_map",
    "sparsity",
    "stability",
    "translation_limit",
]


def similarity(
    x: Any, y: Any, measure: str | Callable[[Any, Any], Any] = "cka", **settings: Any
) -> float:
    """The similarity of two representations of the same examples.

    Args:
        x: An array or tensor of [rows, width].
        y: The same rows, in the same order, at any width.
        measure: cka (debiased and linear), cka_biased, cka_rbf, cka_rbf_biased, procrustes, svcca,
            pwcca, rsa, mutual_knn, sparsity, or a function of two NumPy arrays.
        settings: `bandwidth` for the RBF kernel, `variance` for svcca, `k` for mutual_knn.
    """
    chosen = measure_named(measure, **settings)
    score = chosen(one_layer(x, "x"), one_layer(y, "y"))
    if math.isnan(score):
        raise InputError(
            f"{chosen.name} is undefined here, because x or y is all but constant in what it "
            "measures. Choose another layer or measure."
        )
    return score


def similarity_map(
    xs: Any, ys: Any, measure: str | Callable[[Any, Any], Any] = "cka", **settings: Any
) -> Array:
    """`similarity` for every pair of layers, as [layers of xs, layers of ys].

    Each side is an array of [rows, layers, width], a list of [rows, width] arrays, or
    `Activations`. A constant layer is undefined: its cells are NaN, and a notice names it.
    """
    chosen, left = measure_named(measure, **settings), as_layers(xs, "xs")
    right = left if ys is xs else as_layers(ys, "ys")
    found = chosen.map(left, right)
    if constant := [layer.name for layer in dict.fromkeys([*left, *right]) if not layer.varies]:
        notify(f"Constant, and so undefined: {', '.join(constant)}.")
    return found
