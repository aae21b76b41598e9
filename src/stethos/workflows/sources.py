"""Telling activations from a model, where a study takes either."""

import os
from typing import Any

from stethos.engine.checkpoint import locate
from stethos.store.names import ACTIVATIONS_FILE
from stethos.workflows.options import ReadOptions


def is_saved(model: Any) -> bool:
    """Whether this names activations on disk: a capture's folder or file, or a .npy array."""
    if not isinstance(model, str | os.PathLike):
        return False
    path = os.path.expanduser(model)  # noqa: PTH111 (pathlib raises on "~name")
    in_folder = os.path.join(path, ACTIVATIONS_FILE)  # noqa: PTH118
    if os.path.isfile(path):  # noqa: PTH113
        return path.endswith((".npy", ".safetensors"))
    return os.path.isfile(in_folder) and not os.path.isfile(f"{path}/config.json")  # noqa: PTH113


def opened(model: Any) -> Any:
    """Saved activations, or an array, as `Activations`. A model comes back as it is."""
    if is_saved(model) or hasattr(model, "shape"):
        from stethos.store.activations import Activations

        return Activations.load(model) if is_saved(model) else Activations(model)
    return model


def located(model: Any, options: ReadOptions) -> Any:
    """`opened`, and a name that is no model's is refused now, before torch takes its seconds."""
    model = opened(model)
    if source := source_of(model):
        locate(source, options["revision"])
    return model


def source_of(model: Any) -> str | None:
    """The name or path, where it was given as one."""
    return os.fspath(model) if isinstance(model, str | os.PathLike) else None


def are_activations(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return False
    from stethos.store.activations import Activations

    return isinstance(model, Activations)
