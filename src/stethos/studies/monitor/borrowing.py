"""Taking a direction, or only its layer, from an earlier study."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from stethos.errors import InputError
from stethos.reports.folder import RESULT, read_result
from stethos.store.directions import Direction, load_fitted
from stethos.studies.monitor.spec import Identity
from stethos.workflows.labelled import Labelled


@dataclass(frozen=True)
class Borrowed:
    layers: list[int]
    site: str
    vector: Tensor | None
    notes: list[str]


def borrowed(source: Any, whole: bool, model: Identity, data: Labelled) -> Borrowed:
    """With `whole` the direction itself is taken, and else only its place, or an eraser's."""
    fitted = load_fitted(source)
    vector = Direction.load(fitted).vector if whole else None
    fitted.check(model.fingerprint, model.name)
    same_rows = _data_hash(source) == data.examples.table.digest()
    if whole and same_rows:
        raise InputError(
            "That direction was fitted on these rows, so none is left to set a threshold on. "
            "Give other rows, or take only its layer with --layer-of."
        )
    note = (
        "The figures assume that the direction was fitted on other rows than these."
        if whole
        else "The layer was chosen on these rows, held-out ones too, so the figures may be a "
        "little hopeful."
    )
    return Borrowed(fitted.layers, fitted.site, vector, [note] if whole or same_rows else [])


def _data_hash(source: Any) -> str | None:
    """Of the study that saved the direction, where its result is at hand."""
    if not isinstance(source, str | os.PathLike):
        return source.provenance.data_hash if hasattr(source, "provenance") else None
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises on "~name")
    result = (path.parent if path.is_file() else path) / RESULT
    return read_result(result)["provenance"].get("data_hash") if result.is_file() else None
