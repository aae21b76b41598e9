"""What the report on training order shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Table, clipped, written_p
from stethos.reports.charts import Curve, curves, heat_map, scatter
from stethos.workflows.balances import balance_table

if TYPE_CHECKING:
    from stethos.studies.recency.result import RecencyResult

MOST_PLACED = 200
_POSITION = "Position on the axis (standard deviations)"
_ACCURACY = (0.0, 1.0)


def recency_blocks(result: "RecencyResult") -> Iterator[Block]:
    for part in (_summary, _axis, _view, _pairs, _layers, _confounds, _follow_ups, _placed, _loss):
        yield from part(result)


def _summary(result: "RecencyResult") -> Iterator[Block]:
    yield KeyFigures(
        {
            "First against last": result.accuracy,
            "Before fine-tuning": result.untrained_accuracy,
            "AUROC": result.auroc,
            "Best layer": result.best_layer,
            "Stages in order": result.in_order if len(result.stages) > 2 else None,
            "p-value": written_p(result.p_value),
        }
    )
    read = f", as the mean of {len(result.templates)} new prompts" if result.templates else ""
    yield Paragraph(
        f"{sum(result.stages.values()):,} {result.unit} in {len(result.stages)} stages, read at "
        f"the last token{read}. Each is scored by a probe, layer and penalty chosen without it."
    )
    controls = result.controls
    yield Table(
        "Controls",
        {
            "Control": [control.name for control in controls],
            "Accuracy": [control.accuracy for control in controls],
            "Above chance": [control.found for control in controls],
            "Real lead": [control.lead for control in controls],
        },
        "The same probe, where the order of training should not show."
        + (
            " Recombined names were never trained on, but are made of the tokens of one stage's."
            if result.templates
            else ""
        ),
        shown="both",
    )


def _by_stage(
    result: "RecencyResult", name: str, title: str, lines: list[Curve], reading: str
) -> Chart:
    numbers = list(range(1, len(result.stages) + 1))
    own = "" if list(result.stages) == [*map(str, numbers)] else ", ".join(result.stages)
    plot = curves(numbers, lines, x_title="Stage", y_title=_POSITION)
    return Chart(
        name,
        title,
        plot,
        reading + (own and f" Stages are counted from 1, and their names are {own}."),
    )


def _axis(result: "RecencyResult") -> Iterator[Block]:
    lines = [Curve(template.prompt, template.centroids) for template in result.templates]
    lines = lines or [Curve("After fine-tuning", result.centroids)]
    if result.untrained_centroids:
        lines.append(Curve("Before fine-tuning", result.untrained_centroids, control=True))
    yield _by_stage(
        result,
        "axis",
        "Stages along the axis",
        lines,
        f"Each stage's centroid at layer {result.best_layer}, on an axis drawn from the first "
        f"stage to the last with other {result.unit}. A rising line means that the stages lie in "
        "the order of training.",
    )
    yield Table(
        "Each prompt alone",
        {
            "Prompt": [template.prompt for template in result.templates],
            "First against last": [template.accuracy for template in result.templates],
        },
        folded=True,
    )


def _view(result: "RecencyResult") -> Iterator[Block]:
    view, prompts = result.view, [template.prompt for template in result.templates] or ["all"]
    plot = scatter(
        dict(zip(prompts, zip(view.along, view.across, strict=True), strict=True)),
        texts=view.items,
        labels=view.stages,
        classes=result.stages,
        label_title="Stage",
        x_title=_POSITION,
        y_title="First principal component of the rest",
        slider_title="Prompt",
        start=prompts[0],
    )
    yield Chart(
        "items",
        f"Held-out {result.unit}",
        plot,
        "Later stages should lie further right. Hover over a point to read it, and click a stage "
        "in the legend to pick it out.",
    )


def _pairs(result: "RecencyResult") -> Iterator[Block]:
    names = list(result.stages)
    plot = heat_map(
        result.pairs,
        rows=names,
        columns=names,
        row_title="Stage",
        column_title="Against stage",
        value_title="Accuracy",
        diverging=_ACCURACY,
    )
    reading = "Held-out accuracy for each pair. If it is order, stages further apart are easier."
    yield Chart("pairs", "Stage against stage", plot, reading)


def _layers(result: "RecencyResult") -> Iterator[Block]:
    layers = result.layers
    lines = [
        Curve("After fine-tuning", [layer.accuracy for layer in layers]),
        Curve("Before", [layer.untrained_accuracy for layer in layers]),
        Curve("Labels shuffled", [layer.shuffled_accuracy for layer in layers], control=True),
    ]
    plot = curves(
        [layer.layer for layer in layers],
        [line for line in lines if any(line.values)],
        x_title="Layer",
        y_title="Accuracy",
        marks={"best": result.best_layer},
    )
    reading = "First stage against last. The peak can lie above the headline figure."
    yield Chart("layers", "By layer", plot, reading)
    if found := result.token_map:
        plot = heat_map(
            list(zip(*found.cells, strict=True)),
            rows=found.tokens,
            columns=[str(layer.layer) for layer in layers],
            row_title="Token",
            column_title="Layer",
            value_title="Accuracy",
            diverging=_ACCURACY,
        )
        yield Chart(
            "tokens",
            "By layer and token",
            plot,
            "First stage against last, in one prompt. A token that varies is named by its place "
            "from the end. At a cross all states are the same, so that is exactly chance.",
        )


def _confounds(result: "RecencyResult") -> Iterator[Block]:
    checks, names = result.checks, list(result.stages)
    yield Table(
        "Simpler explanations",
        {
            "Property": [check.name for check in checks],
            "From it alone": [check.alone for check in checks],
            "Without it": [check.without for check in checks],
        },
        "Accuracy at the best layer. A property explains the result if it is enough by itself, "
        "and nothing is left without it.",
    )
    yield balance_table(result.balances)
    yield Table(
        "Mean cosines within and between stages",
        {"Stage": names}
        | {
            f"With {n}": [f"{c:.4f}" for c in row]
            for n, row in zip(names, result.cosines, strict=True)
        },
        folded=True,
    )


def _follow_ups(result: "RecencyResult") -> Iterator[Block]:
    found = result.follow_ups
    yield Table(
        "Follow-ups",
        {"Follow-up": [f.name for f in found], "First against last": [f.accuracy for f in found]},
        "Each starts from the main run. The model's own report is of entities that it was not "
        "taught to report on.",
        shown="both",
    )
    if lines := [Curve(f.name, f.centroids) for f in found if f.centroids]:
        yield _by_stage(
            result,
            "follow-ups",
            "Stages after each follow-up",
            [*lines, Curve("Main run", result.centroids, control=True)],
            "Centroids on the main run's axis. A stage that was trained again, or for longer, "
            "should rise toward the recent end.",
        )


def _placed(result: "RecencyResult") -> Iterator[Block]:
    placed = result.placed[:MOST_PLACED]
    yield Table(
        f"New texts ({len(placed):,} of {len(result.placed):,})",
        {
            "Text": [clipped(found.text) for found in placed],
            "Position": [found.position for found in placed],
            "Nearest stage": [found.nearest_stage for found in placed],
        },
        "One text's place is no surer than the accuracy above, and means something only for texts "
        "like the probed ones. A text that was never trained on still lands somewhere.",
        shown="both",
    )


def _loss(result: "RecencyResult") -> Iterator[Block]:
    if result.losses:
        xs = [
            number + (at + 0.5) / len(phase.values)
            for number, phase in enumerate(result.losses)
            for at in range(len(phase.values))
        ]
        line = Curve("Loss", [value for phase in result.losses for value in phase.values])
        plot = curves(xs, [line], x_title="Stages trained", y_title="Loss (nats a token)")
        reading = "It should fall within each stage, and jump when new material comes."
        yield Chart("loss", "Training loss", plot, reading)
