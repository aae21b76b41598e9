"""What a fingerprint's report shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Table
from stethos.reports.charts import Curve, curves
from stethos.workflows.maps import map_plot

if TYPE_CHECKING:
    from stethos.studies.fingerprint.result import FingerprintResult


def fingerprint_blocks(result: "FingerprintResult") -> Iterator[Block]:
    match, reference = result.match, result.reference
    yield KeyFigures(
        {
            "Suspect against base": match.score,
            "Closest unrelated pair": reference.score if reference else None,
            "Lead": result.lead,
        }
    )
    aside = result.set_aside
    yield Paragraph(
        f"{result.rows:,} rows, with each unit standardised and the widest directions levelled."
        + (
            f" {len(aside):,} more dominate a layer and were set aside, such as {aside[0]}."
            if aside
            else ""
        )
    )
    matches = [match, *result.references]
    yield Table(
        "Scores",
        {
            "Model": [found.model for found in matches],
            "Against": [found.against for found in matches],
            "Score": [found.score for found in matches],
        },
        "The mean CKA of each layer with the other model's layer that is most like it. The "
        "lead is where the first score lies between the closest unrelated pair (0) and a copy (1).",
        highlight=0,
        shown="both",
    )
    lines = [
        Curve(
            f"{found.against}{' (base)' * (found is match)}",
            list(map(dict(zip(found.layers, found.by_layer, strict=True)).get, match.layers)),
        )
        for found in (match, *result.references[1::2])
    ]
    yield Chart(
        "layers",
        "Each layer's best match in each model",
        curves(match.layers, lines, x_title=f"Layer of {match.model}", y_title="CKA"),
        "A derived model is closer to its base than to any unrelated model, at most depths.",
    )
    yield Chart(
        "map",
        "The suspect against the base",
        map_plot(result.map, result.layers, [match.model, match.against]),
        "A bright diagonal follows the layers that were kept, and jumps where some were removed.",
    )
