"""Any array as checked layers, which can be centred a few rows at a time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from stethos.errors import InputError

FEWEST_ROWS = 4


@dataclass(frozen=True, eq=False)
class Layer:
    """States of [rows, width]. They are never changed, and copied only in part."""

    states: Tensor
    name: str
    precise: bool = False  # computed in float64, whatever the states are stored in

    def __len__(self) -> int:
        return len(self.states)

    @property
    def width(self) -> int:
        return self.states.shape[1]

    @property
    def dtype(self) -> torch.dtype:
        narrow = self.states.is_floating_point() and self.states.dtype != torch.float64
        return torch.float32 if narrow and not self.precise else torch.float64

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor, float]:
        """Each column's mean and whether it varies, and the widest range."""
        states = self.states.to(self.dtype)
        least, most = states.amin(0), states.amax(0)
        if not (most.isfinite() & least.isfinite()).all():
            row = int((~states.isfinite()).any(1).nonzero()[0])
            raise InputError(f"{self.name} has a NaN or an infinity at index {row}. Mend that row.")
        # Centring equal rows leaves a rounding residue, which must not pass for structure.
        varies = most - least > 4 * torch.finfo(self.dtype).eps * most.abs()
        mean = torch.where(varies, states.mean(0), most)
        return mean, varies, float((most - least).max())

    @property
    def varies(self) -> bool:
        return bool(self._moments[1].any())

    def centred(self, rows: slice = slice(None)) -> Tensor:
        """Less the column means, and scaled so that no product overflows."""
        mean, _, extent = self._moments
        return torch.sub(self.states[rows], mean).mul_(1 / (extent or 1))

    def take(self, rows: Any) -> Self:
        return replace(self, states=self.states[torch.as_tensor(rows, device=self.states.device)])

    def in_float64(self) -> Self:
        return replace(self, precise=True)

    def standardised(self) -> Self:
        centred = self.centred()
        return replace(self, states=centred * torch.where(self._moments[1], 1 / centred.std(0), 0))


def one_layer(array: Any, name: str) -> Layer:
    """[rows, width] as a layer, which must vary."""
    layers = as_layers(array, name)
    if len(layers) > 1:
        raise InputError(f"{name} has {len(layers)} layers. Give one, or use similarity_map.")
    if not layers[0].varies:
        raise InputError(f"{name} is constant: every row is the same. Choose another layer.")
    return layers[0]


def as_layers(arrays: Any, name: str) -> list[Layer]:
    """From [rows, layers, width], [rows, width], a list of [rows, width], or `Activations`."""
    if isinstance(arrays, str | os.PathLike | torch.nn.Module) or hasattr(arrays, "tokenizer"):
        raise InputError(
            f"{name} is not an array. Read it with stethos.capture or stethos.Activations.load, "
            "or give it to stethos.compare."
        )
    if hasattr(arrays, "layer"):
        found = {number: arrays.layer(number) for number in arrays.layers}
    elif isinstance(arrays, list | tuple) and arrays and getattr(arrays[0], "ndim", 0) == 2:
        found = {number: _tensor(array, name) for number, array in enumerate(arrays)}
    else:
        whole = _tensor(arrays, name)
        found = dict(enumerate(whole.unbind(1) if whole.ndim == 3 else [whole]))
    for states in found.values():
        if states.ndim != 2 or not states.shape[1]:
            raise InputError(f"A layer is [rows, width], and {name} has {list(states.shape)}.")
    layers = [
        Layer(states, name if len(found) == 1 else f"Layer {number} of {name}")
        for number, states in found.items()
    ]
    check_rows(layers)
    return layers


def check_rows(layers: Sequence[Layer]) -> None:
    first = layers[0]
    if other := next((layer for layer in layers if len(layer) != len(first)), None):
        raise InputError(
            f"{first.name} has {len(first):,} rows and {other.name} has {len(other):,}. "
            "Give the same examples, in the same order."
        )
    if len(first) < FEWEST_ROWS:
        raise InputError(f"There are too few rows: {len(first)}. Give at least {FEWEST_ROWS}.")


def _tensor(array: Any, name: str) -> Tensor:
    if not isinstance(array, Tensor):
        try:
            array = np.asarray(array)
        except (ValueError, TypeError):
            array = np.array(None)
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise InputError(f"{name} is not an array of numbers. Give [rows, width].")
        if array.dtype not in (np.float16, np.float32, np.float64) or min(array.strides) < 0:
            array = array.astype(np.float64, order="C")
        array = from_dlpack(array)  # shares a read-only array too, without a warning
    if array.is_complex() or not array.numel():
        raise InputError(f"{name} is empty or complex. Give real numbers, as [rows, width].")
    array = array.detach().cpu() if array.is_mps else array.detach()  # MPS has no float64
    return array if array.is_floating_point() else array.double()
