"""What a reshaping's report shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Table
from stethos.reports.charts import Curve, curves
from stethos.stats.estimate import Estimate
from stethos.workflows.maps import map_plot

if TYPE_CHECKING:
    from stethos.studies.reshape.result import ReshapeResult

METRICS = {
    "labels": "accuracy",
    "next token": "next-token accuracy",
    "original": "agreement with the original",
}


def _points(change: Estimate) -> str:
    return "{:+z.1f} [{:+z.1f}, {:+z.1f}]".format(*(100 * number for _, number in change))


def reshape_blocks(result: "ReshapeResult") -> Iterator[Block]:
    metric, rows = METRICS[result.truth].capitalize(), result.accuracy
    yield KeyFigures(
        {
            "Distance to the target, before": result.distance_before,
            "Distance to the target, after": result.distance_after,
            "Correlation with the target": result.correlation,
            f"{metric}, change in points": 100 * rows[0].change.value,
        }
    )
    yield Paragraph(
        "{train:,} rows trained the copy, {validation:,} steered the training, and {test:,} others "
        "give the maps and scores here.".format(**result.rows)
    )
    yield Table(
        metric,
        {
            "Inputs": [row.inputs for row in rows],
            "Before": [f"{row.before.value:.1%}" for row in rows],
            "After": [f"{row.after.value:.1%}" for row in rows],
            "Change in points": [_points(row.change) for row in rows],
            "Same choice": [f"{row.agreement.value:.1%}" for row in rows],
        },
        "Corrupted inputs show whether the copy is the same function away from the data too.",
        shown="both",
    )
    measure = "CKA" if result.kernel == "linear" else "RBF CKA"
    for name, cells, reading in (
        ("before", result.before, "The original network's layers against each other."),
        ("target", result.target, "Cells marked × are left free."),
        ("after", result.after, "The copy's layers against each other."),
    ):
        plot = map_plot(cells, [result.layers] * 2, [result.name] * 2, measure)
        yield Chart(name, name.capitalize(), plot, reading)
    half = len(result.layers) // 2
    if result.correlation is not None and result.target[0][1] is None:
        cells, sides = [row[half:] for row in result.after[:half]], result.layers
        plot = map_plot(cells, [sides[:half], sides[half:]], [result.name] * 2, measure)
        yield Chart("picture", "The picture", plot, "The top right corner of the map above.")
    plot = curves(
        [point.step for point in result.history],
        [
            Curve(metric, [point.accuracy for point in result.history]),
            Curve("Distance to the target", [point.distance for point in result.history]),
        ],
        x_title="Step",
        y_title="On the validation rows",
        marks={"kept": result.step},
    )
    yield Chart("training", "Training", plot, "The last copy that held its accuracy is kept.")
