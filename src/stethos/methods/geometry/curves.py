"""Direction, separation, coherence and angular velocity, for many labellings at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from stethos.errors import InputError
from stethos.methods.product import linear
from stethos.stats.measures import Array

_DIRECTIONS_KEPT = 200  # of the shuffles: enough for a band, and their memory stays small
_LANCZOS_STEPS = 32
_LEAST_STABILITY = 0.2
_ROUNDING = 1e-11  # a squared length under this share of the states' own is no signal
_LEAST_SPREAD = 1e-6  # of the total variance, so that two classes of one state each stay finite


@dataclass(frozen=True)
class Curves:
    """Of several labellings. An undefined direction is all zeros, and its separation is 0."""

    separation: Array  # [labellings, layers]
    directions: Array  # [labellings, layers, width]

    def cosine(self, first: int | slice, second: int | slice) -> Array:
        """|u · u| between layers, for each labelling."""
        products = np.einsum("...w,...w", self.directions[:, first], self.directions[:, second])
        return np.abs(products).clip(max=1)

    @property
    def velocity(self) -> Array:
        """[labellings, layers]. The first layer has none before it, and gets 1."""
        steps = 1 - self.cosine(slice(1, None), slice(None, -1))
        return np.pad(steps, ((0, 0), (1, 0)), constant_values=1)


@dataclass(frozen=True)
class Trace:
    """A concept through the layers: by its labels, by shuffled ones, and on halves of the rows."""

    real: Curves
    shuffled: Curves
    halves: Curves  # each half, and then each one's other half
    coherence: Array  # [1 + halves, layers], all the rows first
    gaps: Array  # [layers, width]: the difference of the classes' means
    centres: Array  # [layers, width]

    @classmethod
    def of(cls, layers: Iterable[Tensor], positive: Array, shuffles: Array, halves: Array) -> Self:
        """Layers are [rows, width]. `shuffles` and `halves` are masks of [draws, rows]."""
        samples = np.concatenate([np.ones_like(positive)[None], halves, ~halves])
        masks = [torch.from_numpy(m).float() for m in (samples, samples & positive, shuffles)]
        found = [_one_layer(x, *(mask.to(x.device) for mask in masks)) for x in layers]
        if len({len(parts[-1]) for parts in found}) > 1:
            raise InputError("These layers differ in width, so a direction cannot be followed.")
        separation, units, null, null_units, coherence, gaps, centres = (
            np.stack(parts, axis=1) for parts in zip(*found, strict=True)
        )
        real, halved = Curves(separation[:1], units[:1]), Curves(separation[1:], units[1:])
        return cls(real, Curves(null, null_units), halved, coherence, gaps.T, centres.T)

    @property
    def defined(self) -> Array:
        return self.real.directions[0].any(1)

    @property
    def stability(self) -> Array:
        """[splits, layers]: the cosine between the directions of two disjoint halves."""
        return np.einsum("slw,slw->sl", *np.split(self.halves.directions, 2)).clip(-1, 1)

    def velocity_without_noise(self, at: int) -> float | None:
        """What endless rows would give, or None where the halves agree too little to tell.

        Two halves share no noise, so the cosine from one's layer to the other's next is only
        shrunk by it, and their agreement within each layer says by how much.
        """
        before, here = self.stability[:, at - 1 : at + 1].mean(0) if at else (0, 0)
        if min(before, here) < _LEAST_STABILITY:
            return None
        units = self.halves.directions
        others = np.roll(units[:, at - 1], len(units) // 2, axis=0)
        across = np.einsum("sw,sw->s", units[:, at], others).mean()
        return float(max(0, 1 - abs(across) / np.sqrt(before * here)))

    @property
    def cosines(self) -> Array:
        """[layers, layers], with their signs."""
        return (self.real.directions[0] @ self.real.directions[0].T).clip(-1, 1)


def path(directions: Array) -> tuple[Array, float]:
    """The directions in the plane that holds most of their variance, and its share of that."""
    left, lengths, _ = np.linalg.svd(directions - directions.mean(0), full_matrices=False)
    points = np.pad(left * lengths, ((0, 0), (0, 1)))[:, :2]
    total = float(lengths @ lengths)
    share = float(lengths[:2] @ lengths[:2]) / total if total > 1e-10 else 1.0
    return points * np.where(points[0] > 0, -1, 1), share


def separations(states: Tensor, positive: Tensor) -> Tensor:
    """For each of several labellings, given as 0 or 1 in [labellings, rows]."""
    x, _, noise = _centred(states)
    return _contrast(x, torch.ones_like(positive[:1]), positive, noise)[0]


def _one_layer(states: Tensor, samples: Tensor, positive: Tensor, shuffles: Tensor) -> list[Array]:
    x, centre, noise = _centred(states)
    separation, gaps = _contrast(x, samples, positive, noise)
    null, null_gaps = _contrast(x, samples[:1], shuffles, noise)
    units, null_units = (
        normalize(g, dim=1, eps=1e-30) for g in (gaps, null_gaps[:_DIRECTIONS_KEPT])
    )
    parts = separation, units, null, null_units, _coherence(x, samples), gaps[0], centre
    return [part.cpu().numpy() for part in parts]


def _centred(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The states about their mean, that mean, and the squared length that rounding can make."""
    centre = states.mean(0)
    x = states - centre
    return x.sub_(x.mean(0)), centre, _ROUNDING * states.square().sum(1).mean()


def _contrast(x: Tensor, sample: Tensor, positive: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Separation, and the gap between the means, within each sample of the rows."""
    squares = x.square().sum(1)
    inside = linear(positive, x.T), positive @ squares, positive.sum(1)
    whole = linear(sample, x.T), sample @ squares, sample.sum(1)
    means, spread = [], torch.zeros_like(inside[2])
    for total, square, count in (inside, map(torch.sub, whole, inside)):
        means.append(total / count.clamp(min=1)[:, None])
        spread += (square - (total * means[-1]).sum(1)) / (count - 1).clamp(min=1) / 2
    gaps = means[0] - means[1]
    gaps *= gaps.square().sum(1, True) > noise
    least = (_LEAST_SPREAD * squares.mean()).clamp(min=1e-30)
    return gaps.norm(dim=1) / spread.maximum(least).sqrt(), gaps


def _coherence(x: Tensor, samples: Tensor) -> Tensor:
    """The first principal component's share of each sample's variance.

    Lanczos steps advance all the samples with two products each, where a library's solver would
    take the samples one at a time.
    """
    x = x / x.abs().max().clamp(min=1e-30)
    counts = samples.sum(1, True)
    totals = samples @ x.square().sum(1) - (linear(samples, x.T).square() / counts).sum(1)
    start = torch.randn(len(samples), x.shape[1], generator=torch.Generator().manual_seed(0))
    basis = x.new_zeros(len(samples), min(_LANCZOS_STEPS, *x.shape), x.shape[1])
    images, vector = torch.zeros_like(basis), start.to(x)
    for step in range(basis.shape[1]):
        length = vector.norm(dim=1, keepdim=True)
        for _ in range(2):  # once does not leave it orthogonal in float32
            vector = vector - (vector[:, None] @ basis[:, :step].mT @ basis[:, :step])[:, 0]
        is_new = vector.norm(dim=1, keepdim=True) > 1e-5 * length
        basis[:, step] = normalize(vector, dim=1) * is_new
        along = linear(basis[:, step].contiguous(), x) * samples
        vector = images[:, step] = linear(along - samples * along.sum(1, True) / counts, x.T)
    largest = torch.linalg.eigvalsh((basis @ images.mT).cpu())[:, -1]
    return (largest / totals.cpu().clamp(min=1e-30)).clamp(0, 1)
