"""Scoring a table with a saved monitor."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stethos.data.wording import counted
from stethos.reports.blocks import clipped
from stethos.reports.result import Provenance, Verdict
from stethos.studies.monitor.fitted import Monitor, drift
from stethos.studies.monitor.result import Highest, ScoreResult
from stethos.studies.monitor.traces import Scored
from stethos.workflows.examples import Examples
from stethos.workflows.provenance import provenance
from stethos.workflows.sources import source_of
from stethos.workflows.study import settings_of

_HIGHEST_SHOWN = 10


def run(study: Callable[..., Any], given: dict[str, Any]) -> ScoreResult:
    examples, options = given["examples"], given["options"]
    monitor = Monitor.load(given["dir"], given["model"], options)
    spec, table = monitor.spec, examples.table
    reader = replace(monitor.reader, cache=options["cache"])
    changes = {"truncate": True} if given["truncate"] else {}
    encoded, traces = reader.encode(examples, **changes), []
    if given["tokens"]:
        traces = monitor.traces(examples, reader, **changes)
        rows = [Scored(**dict(trace)) for trace in traces]
    else:
        rows = monitor.scored(monitor.measure(encoded, table.where, reader))
    unfamiliar, drifted = drift(rows)
    flagged = sum(row.flagged for row in rows)
    text = f"{spec.lesson.alarm()} is flagged in {flagged:,} of {counted(len(rows), 'row')}."
    code = "drifted" if drifted else "alarms" if flagged else "quiet"
    order = sorted(range(len(rows)), key=lambda row: -rows[row].score)
    return ScoreResult(
        verdict=Verdict(code=code, text=" ".join([text, *drifted])),
        notes=[*table.notes, *encoded.notes, *monitor.outgrown(np.bincount(encoded.reads.rows))],
        provenance=provenance_of_use(study, given, examples, monitor.model, spec.model.fingerprint),
        monitor=str(given["dir"]),
        label=spec.lesson.label,
        layer=spec.layer,
        threshold=spec.threshold,
        flagged=flagged,
        unfamiliar=unfamiliar,
        rows=rows,
        highest=[
            Highest(**dict(rows[row]), where=table.where(row), text=clipped(examples.shown(row)))
            for row in order[:_HIGHEST_SHOWN]
        ],
        traces=traces,
    )


def provenance_of_use(
    study: Callable[..., Any], given: dict[str, Any], examples: Examples, model: Any, weights: str
) -> Provenance:
    """Of a run of a saved monitor, whose model is an option."""
    name = source_of(given["model"]) or model.name
    named = {} if given["model"] is None else {"model": name}
    settings = settings_of(given | given["options"] | named, study)
    return provenance(name, weights, examples.table, settings)
