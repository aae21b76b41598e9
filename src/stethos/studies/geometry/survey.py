"""Many concepts in many models: a map of each, kept as it is finished."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from stethos.data import names
from stethos.data.columns import column
from stethos.data.table import Table
from stethos.data.wording import listed
from stethos.errors import InputError
from stethos.notices import notify
from stethos.store.keys import digest
from stethos.studies.geometry import summary
from stethos.studies.geometry.kept import kept, opened_model
from stethos.studies.geometry.request import Request
from stethos.studies.geometry.result import Cell, ConceptMap, Survey
from stethos.workflows.examples import read_data
from stethos.workflows.interventions import filled
from stethos.workflows.sources import are_activations, located
from stethos.workflows.study import announce_columns, settings_of

MOST_CONCEPTS = 200
FEWEST_MODELS = 6  # with fewer, the signed-rank test cannot reach 0.05
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
# Notes that are left to each map's own report.
_ROUTINE = ("Undefined layers", "Sampling noise", "Separation is highest", "Surface confound")


def is_survey(given: dict[str, Any]) -> bool:
    return bool(given["other"] or given["concept"] or _folder(given["data"]))


def survey(study: Callable[..., Any], given: dict[str, Any]) -> Survey:
    models = [given["model"], *(given["other"] or ())]
    captured = any(are_activations(located(model, given["options"])) for model in models)
    if captured or given["data"] is None:
        raise InputError("--other, --concept and a folder of concepts take models and data.")
    source, tables = _concepts(given)
    single = given | {"other": None, "concept": None}
    requests = [  # all are checked before the first is run
        [_checked(study, single | {"model": model, "data": t}, name) for name, t in tables.items()]
        for model in models
    ]
    announce_columns(requests[0][0].columns, given | given["options"])
    cells: list[Cell] = []
    places: dict[str, list[str]] = {}  # of each note
    for row in requests:
        opening = cache(partial(opened_model, row[0]))  # once, and only if a cell is left to do
        taken = {cell.model for cell in cells}
        for concept, request in zip(tables, row, strict=True):
            notify(f"Concept {len(cells) + 1} of {len(models) * len(tables)}: {concept}")
            found = kept(request, opening)
            name = found.provenance.model
            name += f" ({len(taken) + 1})" if name in taken else ""
            cells.append(_cell(found, name, concept))
            for note in found.notes:
                if not note.startswith(_ROUTINE):
                    places.setdefault(note, []).append(f"{concept} in {name}")
    notes = [f"{note} ({listed(where)})" for note, where in places.items()]
    contests = list(summary.contests(cells))
    if contests and len(models) < FEWEST_MODELS:
        notes.append(f"The Wilcoxon test is over models, and needs {FEWEST_MODELS} to reach 0.05.")
    whole = {
        "model": cells[0].model,
        "fingerprint": cells[0].fingerprint,
        "data": source,
        "data_hash": digest([table.digest() for table in tables.values()]),
        "settings": settings_of(given | given["options"], study),
    }
    return Survey(
        verdict=summary.verdict(cells, contests),
        notes=notes,
        provenance=found.provenance.model_copy(update=whole),
        cells=cells,
        contests=contests,
        concepts=list(summary.depths(cells)),
    )


def _checked(study: Callable[..., Any], given: dict[str, Any], concept: str) -> Request:
    try:
        return Request.checked(study, given)
    except InputError as error:
        raise InputError(f"For the concept {concept!r}: {error}") from None


def _folder(data: Any) -> Path | None:
    if not isinstance(data, str | os.PathLike) or not os.fspath(data):
        return None
    path = os.path.expanduser(data)  # noqa: PTH111 (pathlib raises on "~name")
    return Path(path) if os.path.isdir(path) else None  # noqa: PTH112


def _concepts(given: dict[str, Any]) -> tuple[str, dict[str, Table]]:
    """Where the data is from, and each concept's rows."""
    if folder := _folder(given["data"]):
        files = [f for f in sorted(folder.iterdir()) if f.suffix.lower() in _TABLES]
        files = [f for f in files if not f.name.startswith((".", "~$"))]
        if given["concept"] or not files:
            raise InputError(
                f"A folder has a file for each concept, ending in {', '.join(_TABLES)}. Check "
                f"{folder}, and leave out --concept."
            )
        stems = Counter(file.stem for file in files)
        named = {file.name if stems[file.stem] > 1 else file.stem: file for file in files}
        tables = {name: read_data(file, given["options"]) for name, file in named.items()}
        return os.fspath(given["data"]), tables
    table = read_data(given["data"], given["options"])
    if not given["concept"]:
        return table.source, {Path(table.source).stem: table}
    name = column(table, given["concept"], "--concept")
    cells, rows = filled(table, name), dict[str, list[int]]()
    for row, cell in enumerate(cells):
        rows.setdefault(names.fold(cell), []).append(row)
    if len(rows) > MOST_CONCEPTS:
        raise InputError(f"{name!r} has over {MOST_CONCEPTS} values. Choose another --concept.")
    rest = replace(table, columns={k: v for k, v in table.columns.items() if k != name})
    return table.source, {cells[own[0]].strip(): rest.take(own) for own in rows.values()}


def _cell(found: ConceptMap, model: str, concept: str) -> Cell:
    return Cell(
        model=model,
        concept=concept,
        fingerprint=found.provenance.fingerprint,
        attention=found.attention,
        verdict=found.verdict.code,
        depth=found.layers[-1].layer,
        peak=found.zone.peak,
        handoff=found.zone.handoff,
        entry_exit_cosine=found.zone.entry_exit_cosine,
        entry_exit_cosine_null=found.zone.entry_exit_cosine_null.value,
        confounds=[cue.name for cue in found.cues if cue.confound],
        ablation=found.ablation,
        in_sample=found.in_sample,
    )
