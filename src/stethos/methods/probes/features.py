"""One layer's states, and what all probes on it can share."""

import warnings
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import torch
from torch import Tensor

from stethos.methods.product import Multiplier, linear

_VALUES_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class Design:
    """Rows in coordinates that suit the solver. The last coordinate is the intercept's 1."""

    times: Multiplier  # weights -> scores
    times_transposed: Multiplier  # residuals -> gradient
    spectrum: Tensor  # each coordinate's mean square


@dataclass(frozen=True)
class Features:
    """States of [rows, width]. With `owners` they are tokens, and say which row each belongs to."""

    states: Tensor
    owners: Tensor | None = None

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        mean = self.states.mean(0)
        squares = ((part - mean).square_().sum(0) for part in self._parts)
        variance = reduce(torch.add, squares) / len(self.states)
        varies = self.states.amax(0) - self.states.amin(0) > 1e-6 * mean.abs()
        return mean, torch.where(varies & (variance > 0), variance**-0.5, 0)

    @property
    def _parts(self) -> tuple[Tensor, ...]:
        return self.states.split(max(1, _VALUES_AT_ONCE // self.states.shape[1]))

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def varies(self) -> bool:
        """False where every row has the same state, so that there is nothing to fit."""
        return bool(self._moments[1].any())

    @cached_property
    def _eigenbasis(self) -> tuple[Tensor, Tensor]:
        mean, scale = self._moments
        rows, width = self.states.shape
        standardised = ((part - mean).mul_(scale) for part in self._parts)
        if rows > width:
            variances, basis = _eigh(reduce(torch.add, (linear(x.T, x.T) for x in standardised)))
            return variances.clamp(min=0) / rows, basis.T * scale
        x = torch.cat(list(standardised))
        variances, left = _eigh(linear(x, x))
        kept = variances > 1e-6 * variances[-1]
        basis = linear((left[:, kept] / variances[kept].sqrt()).T, x.T)
        return variances[kept] / rows, basis * scale

    @property
    def variances(self) -> Tensor:
        """Of the principal components of the standardised states, the largest last."""
        return self._eigenbasis[0]

    @property
    def basis(self) -> Tensor:
        """[components, width]: takes centred states to those components."""
        return self._eigenbasis[1]

    def project(self, weights: Tensor, centre: Tensor) -> Tensor:
        """(states - centre) @ weights.T. Centring first keeps an offset from costing digits."""
        result = self.states.new_empty(len(self.states), len(weights))
        for part, place in zip(self._parts, result.split(len(self._parts[0])), strict=True):
            place.copy_(linear(part - centre, weights))
        return result

    @cached_property
    def design(self) -> Design:
        """Rotation leaves a penalised fit as it is, and makes its Hessian nearly diagonal."""
        rows = self.project(torch.nn.functional.pad(self.basis, (0, 0, 0, 1)), self.mean)
        rows[:, -1] = 1
        spectrum = torch.nn.functional.pad(self.variances, (0, 1), value=1)
        return Design(Multiplier(rows), Multiplier(rows.T), spectrum)

    def from_design(self, weights: Tensor) -> Tensor:
        """Weights on centred states, from weights on the design's coordinates."""
        return linear(weights, self.basis.T)


@dataclass(frozen=True)
class SparseFeatures(Features):
    """Counts, such as a bag of words, which are fitted as they are."""

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a scipy matrix."""
        return cls(_sparse(matrix))

    @property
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


def _eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix.cpu() if matrix.is_mps else matrix)
    return values.to(matrix), vectors.to(matrix)


def _sparse(matrix: Any) -> Tensor:
    rows = matrix.tocsr().astype("float32")
    rows.sort_indices()
    with warnings.catch_warnings(action="ignore"):  # torch calls this layout a beta
        parts = map(torch.from_numpy, (rows.indptr, rows.indices, rows.data))
        return torch.sparse_csr_tensor(*parts, size=rows.shape, check_invariants=False)
