"""Directions and erasers that know where they belong, so that studies can hand them on."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from stethos.errors import InputError
from stethos.store.files import write_durably

FORMAT = 1
_PARTS = ("left", "right", "centre")


@dataclass(frozen=True, eq=False, kw_only=True)
class _Placed:
    FILE: ClassVar[str]  # its name in a study's folder

    model: str
    fingerprint: str | None  # of the weights; none where the states came without a model
    site: str = "block"
    label: str = ""  # the concept

    def check(self, fingerprint: str | None, model: str) -> None:
        """Refuse any model but the one that this was fitted on."""
        if self.fingerprint is None or self.fingerprint != fingerprint:
            raise InputError(
                f"This {Path(self.FILE).stem} was fitted on {self.model}, and {model} is not known "
                "to have the same weights and dtype. Fit it again on this model."
            )

    def to_bytes(self) -> bytes:
        about = {name: getattr(self, name) for name in ("model", "fingerprint", "site", "label")}
        about |= {"format": FORMAT, "kind": Path(self.FILE).stem}
        tensors = {
            name: tensor.detach().to("cpu", torch.float32, copy=True).contiguous()
            for name, tensor in self._tensors().items()
        }
        return save(tensors, {"stethos": json.dumps(about)})

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one safetensors file. Only a saved direction or eraser is ever replaced."""
        target = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on "~name")
        target = target / self.FILE if target.is_dir() else target
        if target.exists():
            try:
                load_fitted(target)
            except InputError:
                raise InputError(f"{target} is in the way. Choose another name.") from None
        try:
            write_durably(target, self.to_bytes())
        except OSError as error:
            raise InputError(f"Cannot write {target}: {error.strerror}.") from None
        return target

    @classmethod
    def load(cls, source: Any) -> Self:
        """From a file, a study's folder, or a study's result."""
        if not isinstance(found := load_fitted(source), cls):
            raise InputError(
                f"The {Path(found.FILE).stem} that was given is no {Path(cls.FILE).stem}. "
                "A study can take its layer with --layer-of."
            )
        return found

    def _tensors(self) -> dict[str, Tensor]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Direction(_Placed):
    """A concept's direction at one layer. It points to the positive class, or to larger numbers.

    The vector's length is the unit of steering: by convention, the gap between the classes' means.
    """

    FILE: ClassVar[str] = "direction.safetensors"

    layer: int
    vector: Tensor = field(repr=False)  # [width]
    centre: Tensor | None = field(default=None, repr=False)  # the mean state, which erasing keeps

    @property
    def layers(self) -> list[int]:
        return [self.layer]

    def _tensors(self) -> dict[str, Tensor]:
        parts = {"vector": self.vector, "centre": self.centre}
        return {f"{self.layer}.{name}": part for name, part in parts.items() if part is not None}


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedEraser(_Placed):
    """For each layer, (left, right, centre): h becomes h - left @ right @ (h - centre)."""

    FILE: ClassVar[str] = "eraser.safetensors"

    parts: dict[int, tuple[Tensor, Tensor, Tensor]] = field(repr=False)

    @property
    def layers(self) -> list[int]:
        return sorted(self.parts)

    def _tensors(self) -> dict[str, Tensor]:
        return {
            f"{layer}.{name}": tensor
            for layer, tensors in self.parts.items()
            for name, tensor in zip(_PARTS, tensors, strict=True)
        }


def load_fitted(source: Any) -> Direction | FittedEraser:
    """A direction or an eraser: itself, its file, or the folder or result of a study."""
    for found in (source, getattr(source, "direction", None), getattr(source, "eraser", None)):
        if isinstance(found, Direction | FittedEraser):
            return found
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"This {type(source).__name__} holds no direction or eraser. Give the folder that a "
            "study saved one in."
        )
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    files = [f for f in (path, path / Direction.FILE, path / FittedEraser.FILE) if f.is_file()]
    if not files:
        raise InputError(f"There is no direction or eraser at {path}. Save one with --out.")
    if len(files) > 1:
        raise InputError(f"{path} holds both a direction and an eraser. Name one of the files.")
    try:
        return from_bytes(files[0].read_bytes(), str(files[0]))
    except OSError as error:
        raise InputError(f"Cannot read {files[0]}: {error.strerror}.") from None


def from_bytes(content: bytes, name: str) -> Direction | FittedEraser:
    """What `to_bytes` gave. `name` is for errors."""
    try:
        return _parsed(content, name)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{name} is damaged, or is no direction or eraser. Run its study again."
        ) from None


def _parsed(content: bytes, source: str) -> Direction | FittedEraser:
    tensors = load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    about = json.loads(header["__metadata__"]["stethos"])
    if about.pop("format") > FORMAT:
        raise InputError(f"{source} is of a newer format. Upgrade stethos.")
    layers = sorted({int(name.partition(".")[0]) for name in tensors})
    if not layers or not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError
    if about.pop("kind") == "direction":
        (layer,) = layers
        vector = tensors[f"{layer}.vector"]
        centre = tensors.get(f"{layer}.centre")
        if vector.ndim != 1 or (centre is not None and centre.shape != vector.shape):
            raise ValueError
        return Direction(layer=layer, vector=vector, centre=centre, **about)
    parts = {}
    for layer in layers:
        left, right, centre = (tensors[f"{layer}.{name}"] for name in _PARTS)
        if left.ndim != 2 or left.shape != right.shape[::-1] or centre.shape != left.shape[:1]:
            raise ValueError
        parts[layer] = left, right, centre
    return FittedEraser(parts=parts, **about)
