"""Taking a direction, or only its layer, from an earlier study."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from stethos.errors import InputError
from stethos.reports.folder import RESULT, read_result
from stethos.store.directions import Direction
from stethos.studies.monitor.spec import Identity
from stethos.workflows.labelled import Labelled


@dataclass(frozen=True)
class Borrowed:
    layer: int
    site: str
    vector: Tensor | None
    notes: list[str]


def borrowed(source: Any, whole: bool, model: Identity, data: Labelled) -> Borrowed:
    """With `whole` the direction itself is taken, and else only its place."""
    result = _result_beside(source)
    same_rows = result.get("provenance", {}).get("data_hash") == data.examples.table.digest()
    if not whole and result.get("study") == "probe":
        if result["provenance"]["fingerprint"] != model.fingerprint:
            raise InputError(
                "That probe was of another model. Run it on this one, or use --layers."
            )
        layer, site = result["best_layer"], result["provenance"]["settings"].get("site", "block")
        vector = None
    else:
        direction = Direction.load(source)
        direction.check(model.fingerprint, model.name)
        layer, site, vector = direction.layer, direction.site, direction.vector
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
    return Borrowed(layer, site, vector if whole else None, [note] if whole or same_rows else [])


def _result_beside(source: Any) -> dict[str, Any]:
    if not isinstance(source, str | os.PathLike):
        return source.to_dict() if hasattr(source, "provenance") else {}
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises on "~name")
    folder = path.parent if path.is_file() else path
    return read_result(folder) if (folder / RESULT).is_file() else {}
