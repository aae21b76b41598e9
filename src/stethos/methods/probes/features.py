"""One layer's states, and what all probes on it can share."""

import warnings
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import torch
from torch import Tensor

from stethos.methods.product import Multiplier, linear

_VALUES_AT_ONCE = 1 << 21
_WIDEST_ALWAYS_WHOLE = 256


@dataclass(frozen=True)
class Design:
    """Rows in coordinates that suit the solver. The last coordinate is the intercept's 1."""

    times: Multiplier  # weights -> scores
    times_transposed: Multiplier  # residuals -> gradient
    spectrum: Tensor  # each coordinate's mean square


@dataclass(frozen=True)
class Rotation:
    """Takes states to the principal components of their standardised form, keeping all lengths.

    Where only the leading components were found, what they leave follows in the states' own axes.
    """

    centre: Tensor
    scale: Tensor
    components: Tensor  # [components, width]
    variances: Tensor  # of each coordinate; for what is left, a typical one

    @property
    def _partial(self) -> bool:
        return len(self.variances) > len(self.components)

    def __call__(self, states: Tensor, spare: int = 0) -> Tensor:
        """[rows, coordinates], and so many spare columns of ones."""
        size, leading = len(self.variances), len(self.components)
        result = states.new_empty(len(states), size + spare)
        result[:, size:] = 1
        for part, place in zip(_parts(states), result.split(_step(states)), strict=True):
            standardised = (part - self.centre).mul_(self.scale)
            place[:, :leading] = along = linear(standardised, self.components)
            if self._partial:
                place[:, leading:size] = standardised.sub_(linear(along, self.components.T))
        return result

    def back(self, weights: Tensor) -> Tensor:
        """Weights on centred states, from weights on these coordinates."""
        leading, rest = weights.tensor_split([len(self.components)], dim=-1)
        if not self._partial:
            return leading @ self.components * self.scale
        return (rest + (leading - rest @ self.components.T) @ self.components) * self.scale


@dataclass(frozen=True)
class Features:
    """States of [rows, width]. With `owners` they are tokens, and say which row each belongs to."""

    states: Tensor
    owners: Tensor | None = None

    @cached_property
    def mean(self) -> Tensor:
        return self.states.mean(0)

    @cached_property
    def _scale(self) -> Tensor:
        squares = ((part - self.mean).square_().sum(0) for part in _parts(self.states))
        variance = reduce(torch.add, squares) / len(self.states)
        varies = self.states.amax(0) - self.states.amin(0) > 1e-6 * self.mean.abs()
        return torch.where(varies & (variance > 0), variance**-0.5, 0)

    @property
    def varies(self) -> bool:
        """False where every row has the same state, so that there is nothing to fit."""
        return bool(self._scale.any())

    @cached_property
    def rotation(self) -> Rotation:
        rows, width = self.states.shape
        standardised = ((part - self.mean).mul_(self._scale) for part in _parts(self.states))
        if width <= _WIDEST_ALWAYS_WHOLE or rows >= 8 * width:
            squares, axes = _eigh(reduce(torch.add, (linear(x.T, x.T) for x in standardised)))
            return Rotation(self.mean, self._scale, axes.T.contiguous(), squares / rows)
        # With few rows, finding every component would take longer than the fits that it speeds up.
        x = torch.cat(list(standardised))
        span = x[torch.linspace(0, rows - 1, min(rows, width // 8)).long()]
        for _ in range(2):
            span = torch.linalg.qr(linear(linear(span, x), x.T).T.cpu()).Q.T.to(x)
        along = linear(span, x)
        squares, axes = _eigh(linear(along, along))
        variances = torch.cat([squares, (squares[0] / 2).expand(width)]) / rows
        return Rotation(self.mean, self._scale, axes.T @ span, variances)

    def project(self, weights: Tensor, centre: Tensor) -> Tensor:
        """(states - centre) @ weights.T. Centring first keeps an offset from costing digits."""
        return torch.cat([linear(part - centre, weights) for part in _parts(self.states)])

    @cached_property
    def design(self) -> Design:
        """Rotation leaves a penalised fit as it is, and makes its Hessian nearly diagonal."""
        rows = self.rotation(self.states, spare=1)
        spectrum = torch.nn.functional.pad(self.rotation.variances, (0, 1), value=1)
        return Design(Multiplier(rows), Multiplier(rows.T), spectrum)

    def from_design(self, weights: Tensor) -> Tensor:
        return self.rotation.back(weights)


@dataclass(frozen=True)
class SparseFeatures(Features):
    """Counts, such as a bag of words, which are fitted as they are."""

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a scipy matrix."""
        return cls(_sparse(matrix))

    @cached_property
    def mean(self) -> Tensor:
        return torch.zeros(self.states.shape[1])

    @property
    def varies(self) -> bool:
        return len(self.states.values()) > 0

    def project(self, weights: Tensor, centre: Tensor) -> Tensor:
        return self.states @ weights.T

    @cached_property
    def design(self) -> Design:
        from scipy import sparse

        parts = self.states.values(), self.states.col_indices(), self.states.crow_indices()
        counts = sparse.csr_array(tuple(part.numpy() for part in parts), self.states.shape)
        rows = sparse.hstack([counts, torch.ones(counts.shape[0], 1).numpy()])
        spectrum = torch.from_numpy(rows.power(2).mean(0)).float()
        return Design(Multiplier(_sparse(rows)), Multiplier(_sparse(rows.T)), spectrum)

    def from_design(self, weights: Tensor) -> Tensor:
        return weights


def _step(states: Tensor) -> int:
    return max(1, (_VALUES_AT_ONCE if states.is_cpu else 64 * _VALUES_AT_ONCE) // states.shape[1])


def _parts(states: Tensor) -> tuple[Tensor, ...]:
    return states.split(_step(states))


def _eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix.cpu() if matrix.is_mps else matrix)
    return values.clamp(min=0).to(matrix), vectors.to(matrix)


def _sparse(matrix: Any) -> Tensor:
    rows = matrix.tocsr().astype("float32")
    rows.sort_indices()
    with warnings.catch_warnings(action="ignore"):  # torch calls this layout a beta
        starts, columns, values = map(torch.from_numpy, (rows.indptr, rows.indices, rows.data))
        return torch.sparse_csr_tensor(starts, columns, values, rows.shape, check_invariants=False)
