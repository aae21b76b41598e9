"""Activations: a state for each row at each layer, with where they came from."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from stethos.data.ragged import Integers
from stethos.data.table import Table
from stethos.errors import InputError, first_line
from stethos.store.files import atomically, flush, remove_partials
from stethos.store.names import ACTIVATIONS_FILE
from stethos.store.states import States, chosen_layers

FORMAT = 1
_INDICES = ("rows", "words", "positions", "tokens")


@dataclass(frozen=True)
class Origin:
    """How activations were captured. The arrays have an entry for each state."""

    model: str
    fingerprint: str | None
    settings: dict[str, Any]
    heads: int | None  # the states are so many attention heads, side by side
    notes: list[str]
    table: Table = field(repr=False)
    rows: Integers = field(repr=False)  # of the table
    words: Integers | None = field(default=None, repr=False)  # where words were read
    positions: Integers | None = field(default=None, repr=False)  # of the last token read
    tokens: Integers | None = field(default=None, repr=False)  # that token's id


class _Columns:
    """The layers of a [rows, layers, width] array, read one at a time."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return self.array.shape[1]

    def __getitem__(self, index: int) -> Tensor:
        layer = self.array[:, index]
        if isinstance(layer, Tensor):
            return layer.detach().float().contiguous()
        return torch.from_numpy(np.array(layer, dtype=np.float32))


class _Saved:
    """The layers of a saved file, read one at a time."""

    def __init__(self, path: Path, layers: list[int]) -> None:
        self.path, self.layers = path, layers
        self.stamp = self._stamp()

    def _stamp(self) -> tuple[int, int]:
        return self.path.stat().st_ino, self.path.stat().st_mtime_ns

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int) -> Tensor:
        if not self.path.exists() or self._stamp() != self.stamp:
            raise InputError(f"{self.path} has changed since it was opened. Open it again.")
        with safe_open(self.path, "pt") as file:
            return file.get_tensor(f"layer_{self.layers[index]}")


@dataclass(frozen=True)
class _Some:
    whole: "Activations"
    layers: list[int]

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int) -> Tensor:
        return self.whole.layer(self.layers[index])


class Activations:
    """States of [rows, layers, width], from `capture` or from any array of that shape.

    An array of [rows, width] is one layer. `layers` numbers the layers, from 0 by default.
    """

    def __init__(
        self, values: Any, *, layers: Sequence[int] | None = None, origin: Origin | None = None
    ) -> None:
        ours = isinstance(values, States | _Saved | _Some)
        self._states = values if ours else _Columns(_array(values))
        self.layers = list(range(len(self._states)) if layers is None else layers)
        self.origin = origin
        if len(set(self.layers)) != len(self._states) or len(self.layers) != len(self._states):
            raise InputError(f"There are {len(self._states)} layers. Give each its own number.")

    def __len__(self) -> int:
        return len(self.origin.rows) if self.origin else len(self._states[0])

    def __repr__(self) -> str:
        source = f" of {self.origin.model}" if self.origin else ""
        return f"<Activations{source}: {len(self):,} rows, {len(self.layers)} layers>"

    @property
    def values(self) -> Tensor:
        """[rows, layers, width], in input order."""
        if isinstance(self._states, _Columns):
            return torch.as_tensor(self._states.array)
        layers = [self._states[index] for index in range(len(self.layers))]
        if len({layer.shape for layer in layers}) > 1:
            raise InputError("These layers differ in width. Take each with .layer(number).")
        whole = self._states.stacked() if isinstance(self._states, States) else torch.stack(layers)
        return whole.transpose(0, 1)

    def layer(self, number: int) -> Tensor:
        """[rows, width], in float32."""
        if number not in self.layers:
            raise InputError(f"There is no layer {number} here, only {self.layers}.")
        states = self._states[self.layers.index(number)]
        unchecked = isinstance(self._states, _Columns | _Saved)
        if unchecked and not (finite := states.sum(1).isfinite()).all():
            raise InputError(
                f"The activations at index {int((~finite).nonzero()[0])} of layer {number} are not "
                "finite. Mend or remove that row."
            )
        return states

    def only(self, layers: Sequence[int]) -> "Activations":
        """Some of the layers. Negative numbers count from the last."""
        numbers = chosen_layers(self.layers, layers)
        return Activations(_Some(self, numbers), layers=numbers, origin=self.origin)

    def is_like(self, other: "Activations") -> bool:
        """Whether, as far as both know, the same model was read in the same way."""
        if not (self.origin and other.origin):
            return True
        mine, theirs = self.origin, other.origin
        weights = mine.fingerprint, theirs.fingerprint
        same_model = weights[0] == weights[1] if all(weights) else mine.model == theirs.model
        return same_model and all(mine.settings[k] == theirs.settings[k] for k in ("site", "pool"))

    def to_dict(self) -> dict[str, Any]:
        """All but the states and the table."""
        about = {"format": FORMAT, "rows": len(self), "layers": self.layers}
        if self.origin is None:
            return about
        plain = (f.name for f in fields(Origin) if f.repr)
        return about | {"origin": {name: getattr(self.origin, name) for name in plain}}

    def save(self, dir: str | os.PathLike[str]) -> Path:
        """Write `activations.safetensors`, with a tensor `layer_k` for each layer."""
        path = check_destination(dir)
        tensors = {f"layer_{number}": self.layer(number).cpu() for number in self.layers}
        if origin := self.origin:
            indices = {name: getattr(origin, name) for name in _INDICES}
            tensors |= {k: torch.tensor(v) for k, v in indices.items() if v is not None}
            table = json.dumps(vars(origin.table), default=_listed).encode()
            tensors["table"] = torch.frombuffer(bytearray(table), dtype=torch.uint8)
        try:
            remove_partials(path.parent)
            with atomically(path) as partial:
                save_file(tensors, partial, {"stethos": json.dumps(self.to_dict())})
                flush(partial)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot write {path}: {first_line(error)}.") from error
        return path

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Open what `save` wrote, or a .npy array. Layers are read as they are needed."""
        path = Path(source).expanduser().absolute()
        path = path / ACTIVATIONS_FILE if path.is_dir() else path
        try:
            if path.suffix == ".npy":
                return cls(np.load(path, mmap_mode="c"))
            with safe_open(path, "np") as file:
                about = json.loads(file.metadata()["stethos"])
                if about["format"] > FORMAT:
                    raise InputError(
                        f"{path} has format {about['format']}, and this stethos reads up to "
                        f"{FORMAT}. Upgrade stethos."
                    )
                origin = None
                if "origin" in about:
                    names = set(file.keys()).intersection(_INDICES)
                    table = Table(**json.loads(file.get_tensor("table").tobytes()))
                    indices = {name: file.get_tensor(name) for name in names}
                    origin = Origin(**about["origin"], table=table, **indices)
            return cls(_Saved(path, about["layers"]), layers=about["layers"], origin=origin)
        except InputError:
            raise
        except (OSError, SafetensorError, ValueError, TypeError, KeyError, EOFError) as error:
            raise InputError(
                f"{source} does not hold activations ({first_line(error)}). Give what "
                "`stethos capture` saved, a .npy array, or a model's folder."
            ) from error


def check_destination(dir: str | os.PathLike[str]) -> Path:
    """Where activations would be saved, unless that would replace someone else's file."""
    path = Path(dir).expanduser() / ACTIVATIONS_FILE
    nearest = next(parent for parent in path.parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another --out.")
    if path.exists():
        try:
            Activations.load(path)
        except InputError:
            raise InputError(
                f"{path} is not a file that this stethos wrote, so it will not be replaced. "
                "Move it, or choose another --out."
            ) from None
    return path


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, range) else getattr(value, "tolist", value.__str__)()


def _array(values: Any) -> Any:
    try:
        array = values if isinstance(values, Tensor) else np.asanyarray(values)
    except ValueError:
        array = np.empty(0)
    numeric = isinstance(array, Tensor) or array.dtype.kind in "biuf"
    if not numeric or array.ndim not in (2, 3) or 0 in array.shape:
        raise InputError(
            f"Activations are numbers of shape [rows, layers, width], not {list(array.shape)} "
            f"of {array.dtype}."
        )
    return array if array.ndim == 3 else array[:, None]
