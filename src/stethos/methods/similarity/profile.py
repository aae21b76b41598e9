"""How a measure responds to changes of one representation, most of which lose nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.errors import InputError
from stethos.methods.similarity.descriptors import participation_ratio
from stethos.methods.similarity.layers import Layer, one_layer
from stethos.methods.similarity.measures import Measure, measure_named

_DISTANCES = (0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)
_RADII = "Distance, in the layer's radii"
_ACTIVE = 0.05  # of a row's features, in superposition


@dataclass(frozen=True)
class Response:
    """Each measure's score at each strength of one change. None where it is undefined."""

    change: str
    strength: str  # what the strengths are
    strengths: list[float]
    scores: dict[str, list[float | None]]
    limit: float | None = None  # of biased linear CKA, as the distance grows


@dataclass(frozen=True)
class Change:
    name: str
    strength: str
    strengths: Sequence[float]
    changed: Callable[[float], Tensor]
    limit: float | None = None
    original: Callable[[float], Tensor] | None = None  # where that is not the layer itself


def sensitivity(
    x: Any, measure: Any = "cka", *, labels: Any = None, seed: int = 0, **settings: Any
) -> dict[str, Response]:
    """Score [rows, width] against changed copies of itself.

    Args:
        x: One layer's states.
        measure: A name, a function of two NumPy arrays, or a list of either.
        labels: A class for each row, for the move that keeps a classifier's margins.
        seed: For the directions and maps.
        settings: The measure's own, such as `k`.
    """
    named = measure if isinstance(measure, list | tuple) else [measure]
    measures = [measure_named(each, **settings) for each in named]
    return responses(one_layer(x, "x"), measures, labels, seed)


def responses(
    layer: Layer, measures: Sequence[Measure], labels: Any, seed: int
) -> dict[str, Response]:
    def scored(measure: Measure, change: Change, copies: list[Layer]) -> list[float | None]:
        if change.original:
            originals = (_like(layer, change.original(at)) for at in change.strengths)
            found = list(map(measure, originals, copies))
        else:
            found = measure.map([layer], copies)[0].tolist()
        return [score if math.isfinite(score) else None for score in found]

    found = {}
    for change in changes(layer, labels, seed):
        copies = [_like(layer, change.changed(at)) for at in change.strengths]
        scores = {measure.name: scored(measure, change, copies) for measure in measures}
        found[change.name] = Response(
            change.name, change.strength, list(change.strengths), scores, change.limit
        )
    return found


def _like(layer: Layer, states: Tensor) -> Layer:
    return replace(layer, states=states.to(layer.states.device, layer.dtype))


def translation_limit(x: Any, subset: Any) -> float:
    """Biased linear CKA between x and a copy whose `subset` (a mask of rows) is moved far away.

    This is Theorem 1 of Davari et al. (arXiv 2210.16156). The direction does not matter.
    """
    centred = one_layer(x, "x").in_float64().centred()
    mask = torch.as_tensor(subset, device=centred.device)
    if mask.dtype != torch.bool or mask.shape != centred.shape[:1] or mask.all() or not mask.any():
        raise InputError("The subset is a true or false for each row, with some of both.")
    share = mask.double().mean()
    pull = centred[mask].mean(0).square().sum() / centred.square().sum(1).mean()
    return float(share / (1 - share) * pull) * participation_ratio(centred) ** 0.5


def changes(layer: Layer, labels: Any, seed: int) -> Iterator[Change]:
    if layer.width < 2:
        raise InputError(f"{layer.name} has one column, and a profile needs two.")
    x, random = layer.states.to("cpu", torch.float64), np.random.default_rng(seed)
    (rows, width), mean = x.shape, x.mean(0)
    centred = x - mean
    radius = centred.square().sum(1).mean().sqrt()
    axes = torch.linalg.svd(centred, full_matrices=False).Vh
    order = (centred @ axes[0]).argsort().argsort()

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(random.standard_normal(shape))

    def move(name: str, subset: Tensor, direction: Tensor) -> Change:
        step = subset[:, None] * direction * (radius / direction.norm())
        return Change(
            name, _RADII, _DISTANCES, lambda c: x + c * step, translation_limit(x, subset)
        )

    yield move("translation", order < rows // 4, normal(width))
    yield move("outlier", torch.arange(rows) == int(random.integers(rows)), normal(width))
    classes = _classes(labels, rows, width) if labels is not None else (order < rows // 2).long()
    normals = torch.stack([centred[classes == k].mean(0) for k in classes.unique()[1:]])
    span, direction = torch.linalg.qr(normals.T).Q, normal(width)
    yield move("margin", classes == 0, direction - span @ (span.T @ direction))

    frame = torch.linalg.qr(normal(width, width)).Q
    turned, powers = x @ frame, torch.linspace(-1, 0, width, dtype=x.dtype)
    yield Change(
        "invertible",
        "Condition number",
        (1.0, 10.0, 100.0, 1e3, 1e4),
        lambda c: turned * c**powers @ frame.T,
    )

    def rotated(degrees: float) -> Tensor:
        half, angle = width // 2, math.radians(degrees)
        a, b, rest = turned.split([half, half, width % 2], dim=1)
        cos, sin = math.cos(angle), math.sin(angle)
        return torch.cat([cos * a - sin * b, sin * a + cos * b, rest], 1) @ frame.T

    yield Change("rotation", "Degrees, in every plane", (5.0, 15.0, 45.0, 90.0), rotated)
    yield Change("scaling", "Factor", (0.01, 0.1, 10.0, 100.0), lambda c: c * x)
    yield Change(
        "compression",
        "Principal components kept",
        np.unique(np.geomspace(1, len(axes), 6).round()).tolist(),
        lambda k: mean + centred @ axes[: int(k)].T @ axes[: int(k)],
    )

    strongest = layer.standardised().states.to(x).topk(max(1, round(_ACTIVE * width)))
    sparse = torch.zeros_like(x).scatter_(1, strongest.indices, strongest.values)
    one, other = sparse @ frame, sparse @ torch.linalg.qr(normal(width, width)).Q
    yield Change(
        "superposition",
        "Features to a dimension",
        [float(c) for c in (1, 2, 4, 8, 16) if width // c >= 2],
        lambda c: other[:, : int(width // c)],
        original=lambda c: one[:, : int(width // c)],
    )


def _classes(labels: Any, rows: int, width: int) -> Tensor:
    """As numbers. A direction must be left that no class's normal touches."""
    given = labels.cpu().numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    names, classes = np.unique(given, return_inverse=True)
    if given.shape != (rows,) or not 2 <= len(names) <= width:
        raise InputError(f"Give a label for each of the {rows:,} rows, of 2 to {width} classes.")
    return torch.from_numpy(classes)
