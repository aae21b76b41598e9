"""The measures by name: how each fills a map, and what it gives by chance."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from stethos.errors import InputError
from stethos.methods.similarity import kernels, subspaces
from stethos.methods.similarity.descriptors import participation_ratio, row_sparsity
from stethos.methods.similarity.layers import Layer, check_rows
from stethos.methods.similarity.linear import cka_map
from stethos.stats.measures import Array

Layers = Sequence[Layer]
T = TypeVar("T")
_MOST_BYTES_OF_PAIRS = 4 << 30
_SHUFFLED_VALUES = 4096  # a wide layer's chance level is settled by fewer shuffles


@dataclass(frozen=True)
class Measure:
    name: str
    fill: Callable[[Layers, Layers], Tensor]
    exact_chance: Callable[[Layer, Layer], float] | None = None
    rows_for_a_column: int = 0  # with fewer, chance alone scores high
    own: bool = False  # the user's function

    def map(self, xs: Layers, ys: Layers) -> Array:
        """[len(xs), len(ys)], with NaN where a layer is constant."""
        check_rows([*xs, *ys])
        found = np.full((len(xs), len(ys)), np.nan)
        left, right = ([i for i, layer in enumerate(side) if layer.varies] for side in (xs, ys))
        if left and right:
            alike = _alike([*(xs[i] for i in left), *(ys[j] for j in right)])
            cells = self.fill(alike[: len(left)], alike[len(left) :])
            found[np.ix_(left, right)] = cells.cpu().numpy()
        return found

    def __call__(self, x: Layer, y: Layer) -> float:
        return float(self.map([x], [y])[0, 0])

    def chance(self, x: Layer, y: Layer, random: np.random.Generator) -> float:
        """The mean score when the rows of y are shuffled."""
        if self.exact_chance:
            return self.exact_chance(x, y)
        count = int(np.clip(_SHUFFLED_VALUES // min(len(x), x.width, y.width) ** 1.5, 1, 20))
        return float(
            self.map([x], [y.take(random.permutation(len(y))) for _ in range(count)]).mean()
        )


def _alike(layers: list[Layer]) -> list[Layer]:
    """On one device and in one type. A layer that appears twice stays one object."""
    device = layers[0].states.device
    precise = any(layer.dtype == torch.float64 for layer in layers)
    if all(layer.states.device == device and layer.dtype == layers[0].dtype for layer in layers):
        return layers
    moved = {layer: Layer(layer.states.to(device), layer.name, precise) for layer in layers}
    return [moved[layer] for layer in layers]


def _each_pair(
    prepare: Callable[[Layer], T], score: Callable[[T, T], Any], xs: Layers, ys: Layers
) -> Tensor:
    """Each layer is prepared once, and only those of one side are held."""
    held = {layer: prepare(layer) for layer in ys}
    rows = (held[layer] if layer in held else prepare(layer) for layer in xs)
    cells = [[float(score(row, held[layer])) for layer in ys] for row in rows]
    return torch.tensor(cells, dtype=torch.float64)


def _cosines(values: Callable[[Layer], Tensor], xs: Layers, ys: Layers) -> Tensor:
    """Of a value for each pair of rows."""
    rows, size = len(xs[0]), xs[0].dtype.itemsize * (len(ys) + 6)
    if size * rows**2 > _MOST_BYTES_OF_PAIRS:
        raise InputError(
            f"This measure holds every pair of rows, which for {rows:,} rows is too many. "
            f"Give a sample of {int((_MOST_BYTES_OF_PAIRS / size) ** 0.5):,}, or use cka."
        )
    return _each_pair(lambda layer: kernels.unit(values(layer)), _dot, xs, ys)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    """In parts, since one long float32 sum loses digits."""
    parts = zip(x.split(1 << 16), y.split(1 << 16), strict=True)
    return torch.stack([a @ b for a, b in parts]).sum(dtype=torch.float64).clamp(-1, 1)


def _zero(x: Layer, y: Layer) -> float:
    return 0.0


def _biased_chance(x: Layer, y: Layer) -> float:
    return (participation_ratio(x.states) * participation_ratio(y.states)) ** 0.5 / (len(x) - 1)


def _rbf(name: str, debiased: bool, bandwidth: float = 1.0) -> Measure:
    if not 0 < bandwidth < np.inf:
        raise InputError(f"The bandwidth must be above 0, not {bandwidth}.")

    def kernel(layer: Layer) -> Tensor:
        return kernels.centred_kernel(kernels.rbf(kernels.gram(layer), bandwidth), debiased)

    return Measure(name, partial(_cosines, kernel), _zero if debiased else None)


def _svcca(variance: float = 0.99) -> Measure:
    if not 0 < variance <= 1:
        raise InputError(f"The variance to keep is above 0 and at most 1, not {variance}.")
    basis = partial(subspaces.basis, variance=variance)
    return Measure("svcca", partial(_each_pair, basis, subspaces.mean_correlation), None, 10)


def _pwcca() -> Measure:
    fill = partial(_each_pair, subspaces.basis, subspaces.weighted_correlation)
    return Measure("pwcca", fill, None, 10)


def _mutual_knn(k: int = 10) -> Measure:
    def nearest(layer: Layer) -> Tensor:
        if not 0 < k < len(layer) - 1:
            raise InputError(
                f"mutual_knn needs k from 1 to the rows less 2, and k is {k} with "
                f"{len(layer):,} rows. Add rows, or change k."
            )
        return kernels.neighbours(layer, k)

    def overlap(x: Tensor, y: Tensor) -> float:
        return int((torch.cat([x, y], 1).sort().values.diff() == 0).sum()) / x.numel()

    return Measure(
        "mutual_knn", partial(_each_pair, nearest, overlap), lambda x, _: k / (len(x) - 1)
    )


def _sparsity_by_row(layer: Layer) -> Tensor:
    values = row_sparsity(layer)
    return kernels.unit((values - values.mean()) * (values.std() > 1e-12))


def _fixed(name: str, fill: Any, chance: Any = None) -> Callable[[], Measure]:
    return lambda: Measure(name, fill, chance)


_MAKERS: dict[str, Callable[..., Measure]] = {
    "cka": _fixed("cka", cka_map, _zero),
    "cka_biased": _fixed("cka_biased", partial(cka_map, debiased=False), _biased_chance),
    "cka_rbf": partial(_rbf, "cka_rbf", True),
    "cka_rbf_biased": partial(_rbf, "cka_rbf_biased", False),
    "procrustes": _fixed("procrustes", partial(_each_pair, subspaces.shape, subspaces.procrustes)),
    "svcca": _svcca,
    "pwcca": _pwcca,
    "rsa": _fixed("rsa", partial(_cosines, partial(kernels.ranked_distances, pearson=True)), _zero),
    "mutual_knn": _mutual_knn,
    "sparsity": _fixed("sparsity", partial(_each_pair, _sparsity_by_row, _dot), _zero),
}


def measure_named(measure: str | Callable[[Any, Any], Any], **settings: Any) -> Measure:
    """One of ours, or a function of two [rows, width] NumPy arrays."""
    if callable(measure):

        def array(layer: Layer) -> Array:
            return layer.states.to("cpu", layer.dtype).numpy()

        def score(x: Array, y: Array) -> Any:
            return measure(x.copy(), y.copy(), **settings)  # it may centre them in place

        name = getattr(measure, "__name__", "own").strip("<>")
        name = f"own_{name}" if name in _MAKERS else name
        return Measure(name, partial(_each_pair, array, score), own=True)
    if not isinstance(measure, str) or measure not in _MAKERS:
        raise InputError(f"There is no measure {measure!r}. Use one of {', '.join(_MAKERS)}.")
    if unknown := settings.keys() - inspect.signature(_MAKERS[measure]).parameters.keys():
        raise InputError(f"The measure {measure} has no setting {min(unknown)!r}. Leave it out.")
    return _MAKERS[measure](**settings)
