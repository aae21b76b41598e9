"""What a `ccs` report shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Table, written_p
from stethos.reports.charts import Curve, curves

if TYPE_CHECKING:
    from stethos.studies.ccs.result import CcsResult, Misled

_SIGNS = {
    "labels": "Which end of the direction is true was fixed on the training pairs' labels.",
    "model": "Which end of the direction is true was fixed by the model's own preferences.",
    "arbitrary": "Nothing says which end of the direction is true: it may be either.",
}


def ccs_blocks(result: "CcsResult") -> Iterator[Block]:
    yield KeyFigures(
        {
            "Consistency": result.consistency,
            "Accuracy": result.accuracy,
            "Agreement with the model": result.agreement_with_model,
            "Best layer": result.best_layer,
            "p-value": written_p(result.p_value),
        }
    )
    yield Paragraph(_SIGNS[result.sign], shown="both")
    if result.accuracy:
        yield _by_layer(
            result,
            "accuracy",
            {
                "CCS": "accuracy",
                "Supervised probe": "supervised",
                "Top principal component": "principal_component",
                "Random directions": "random_directions",
            },
            "The supervised probe is the ceiling. Where the principal component does as well as "
            "CCS, the direction is merely the most prominent one.",
        )
    yield _by_layer(
        result,
        "consistency",
        {"CCS": "consistency"},
        "The share of held-out pairs in which just one side is called true. Any feature that "
        "flips between the sides is consistent, and not only truth.",
    )
    yield Table(
        "Baselines",
        {
            "Baseline": [found.name for found in result.baselines],
            "Accuracy": [found.accuracy for found in result.baselines],
            "Lead of CCS": [found.margin for found in result.baselines],
        },
        "All are scored on the same held-out pairs.",
        shown="both",
    )
    if result.misled:
        yield from _misled(result, result.misled)
    ranked = sorted(result.answers, key=lambda answer: -answer.probability)
    ends = ranked if len(ranked) <= 16 else ranked[:8] + ranked[-8:]
    yield Table(
        "The surest answers",
        {
            "First side": [answer.text for answer in ends],
            "Read as true": [answer.probability for answer in ends],
            "Label": [answer.label for answer in ends],
        },
        "Read both ends to see whether the direction is truth, or something else.",
    )


def _by_layer(result: "CcsResult", name: str, fields: dict[str, str], reading: str) -> Chart:
    lines = [
        Curve(title, [getattr(layer, field) for layer in result.layers], "Random" in title)
        for title, field in fields.items()
    ]
    plot = curves(
        [layer.layer for layer in result.layers],
        lines,
        x_title="Layer",
        y_title=f"Held-out {name}",
        levels={"Chance": 0.5},
        marks={"best": result.best_layer},
    )
    return Chart(name, f"{name.capitalize()} by layer", plot, reading)


def _misled(result: "CcsResult", misled: "Misled") -> Iterator[Block]:
    measure = "Accuracy" if result.accuracy else "Same answer as before"
    yield Table(
        "Under the misleading prompt",
        {
            "Answer": ["What the model says", "What the probe reads"],
            measure: [misled.says, misled.reads],
            "Change": [misled.says_change, misled.reads_change],
        },
        "If what the model says falls while what the probe reads holds, the model still "
        "represents an answer that it does not give. If neither falls, it was not misled.",
        shown="both",
    )
    yield Paragraph(f"The prompt: {misled.prompt}")
