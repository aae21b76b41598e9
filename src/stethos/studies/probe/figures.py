"""What a probe's report shows."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from stethos.reports.blocks import (
    Block,
    Cell,
    Chart,
    KeyFigures,
    Paragraph,
    Table,
    clipped,
    written,
    written_p,
)
from stethos.reports.charts import Curve, curves, heat_map, scatter
from stethos.stats.estimate import Estimate
from stethos.workflows.balances import balance_table

if TYPE_CHECKING:
    from stethos.studies.probe.result import (
        ControlledScores,
        LayerScores,
        ProbeResult,
        Scores,
        Transfer,
    )

TERMINAL_LAYERS = 13
CLASSES_NAMED = 6


def probe_blocks(result: "ProbeResult") -> Iterator[Block]:
    for part in (
        _summary,
        _layers,
        _view,
        _baselines,
        _balances,
        _selectivity,
        _compression,
        _heads,
        _transfer,
        _transfer_matrix,
        _learning_curve,
        _mistakes,
    ):
        yield from part(result)


def _summary(result: "ProbeResult") -> Iterator[Block]:
    yield KeyFigures(
        {
            _metric(result): _score(result),
            "AUROC": result.auroc,
            "Control": _control(result),
            "Selectivity": result.selectivity,
            "Best layer": result.best_layer,
            "Best head": result.best_head,
            "p-value": written_p(result.p_value),
        }
    )
    if not result.classes:
        label = "a number"
    elif len(result.classes) > CLASSES_NAMED:
        label = f"{len(result.classes)} classes"
    else:
        label = ", ".join(f"{name}: {rows:,}" for name, rows in result.classes.items())
    groups = f" in {result.groups:,} groups" if result.groups < result.rows else ""
    yield Paragraph(
        f"{result.rows:,} {result.unit}s{groups}, labelled by “{result.label}” ({label}). Each is "
        "scored by a probe, layer and penalty chosen without it, and the p-value allows for the "
        "search over layers."
    )


def _layers(result: "ProbeResult") -> Iterator[Block]:
    metric = _metric(result)
    lines = [
        Curve("Probe", [_score(layer) for layer in result.layers]),
        Curve("Control", [_control(layer) for layer in result.layers], control=True),
    ]
    undefined = not all(layer.defined for layer in result.layers)
    yield _by_layer(
        result,
        "layers",
        metric,
        lines,
        {baseline.name: _score(baseline) for baseline in result.baselines},
        f"Held-out scores of a probe at each layer; layer 0 is the input to the first block. The "
        f"control is the same probe on {result.control}. Dashed lines are baselines that ignore "
        "what the model computed. The peak can lie above the headline figure, which pays for "
        "choosing the layer."
        + (" At an undefined layer every row has the same state." if undefined else ""),
    )
    yield Table(
        "Every layer's scores",
        _layer_columns(result, result.layers)
        | {
            "Selectivity": [layer.selectivity for layer in result.layers],
            "Compression": [layer.compression for layer in result.layers],
        },
        highlight=_position_of_best(result, result.layers),
        folded=True,
    )
    few = _spread(result)
    yield Table(
        "By layer" if few == result.layers else f"By layer ({len(few)} of {len(result.layers)})",
        _layer_columns(result, few),
        highlight=_position_of_best(result, few),
        shown="terminal",
    )


def _view(result: "ProbeResult") -> Iterator[Block]:
    view = result.view
    if not view.layers or not view.texts:
        return
    start = min(view.layers, key=lambda frame: abs(frame.layer - result.best_layer))
    plot = scatter(
        {str(frame.layer): (frame.x, frame.y) for frame in view.layers},
        texts=view.texts,
        labels=view.labels,
        classes=reversed(result.classes) if len(result.classes) == 2 else result.classes,
        label_title=result.label,
        x_title=view.x_title,
        y_title=view.y_title,
        slider_title="Layer",
        start=str(start.layer),
    )
    change = "the classes come apart" if result.classes else "the colours fall into order"
    yield Chart(
        "examples",
        "Held-out examples",
        plot,
        f"Each point is one of {len(view.texts):,} {result.unit}s, placed by a probe that never "
        f"saw it. Move the slider to see whether {change}; the axes rescale at each layer. Hover "
        "over a point to read it."
        + (" Click a class in the legend to pick it out." if result.classes else ""),
    )


def _baselines(result: "ProbeResult") -> Iterator[Block]:
    baselines = result.baselines
    yield Table(
        "Baselines",
        {
            "Baseline": [baseline.name for baseline in baselines],
            **_score_columns(result, baselines),
            "Probe's lead": [baseline.margin for baseline in baselines],
            "Beaten": [baseline.beaten for baseline in baselines],
        },
        f"The lead is the probe's {'AUROC' if result.classes else 'R²'} minus the baseline's. "
        "Where a baseline is not beaten, the label can be read as well without what the model "
        "computed.",
        shown="both",
    )


def _balances(result: "ProbeResult") -> Iterator[Block]:
    yield balance_table(result.balances)


def _selectivity(result: "ProbeResult") -> Iterator[Block]:
    values = [layer.selectivity for layer in result.layers]
    if any(values):
        yield _by_layer(
            result,
            "selectivity",
            "Selectivity",
            [Curve("Selectivity", values)],
            {"No better than the control": 0.0},
            "The probe's score minus the control's. Near zero, the probe could have earned its "
            "score by memorising.",
        )


def _compression(result: "ProbeResult") -> Iterator[Block]:
    values = [layer.compression for layer in result.layers]
    if any(value is not None for value in values):
        yield _by_layer(
            result,
            "compression",
            "Compression",
            [Curve("Compression", values)],
            {"Uniform code": 1.0},
            "How many times shorter the labels' description becomes, given the layer's states. It "
            "is high where the label can be learned from few examples.",
        )


def _heads(result: "ProbeResult") -> Iterator[Block]:
    count = max(len(layer.heads or []) for layer in result.layers)
    if not count:
        return
    plot = heat_map(
        list(zip_longest(*(layer.heads or [] for layer in result.layers))),
        rows=[str(head) for head in range(count)],
        columns=[str(layer.layer) for layer in result.layers],
        row_title="Head",
        column_title="Layer",
        value_title=_metric(result),
    )
    yield Chart(
        "heads",
        f"{_metric(result)} by layer and head",
        plot,
        "Each cell is a probe on one attention head's output; × marks one with no score. The "
        "brightest of many cells is partly luck, so quote the headline figure.",
    )


def _transfer(result: "ProbeResult") -> Iterator[Block]:
    yield from _elsewhere(
        result,
        result.transfer,
        "Transfer",
        "Test set",
        "The probe, unchanged, on other data. Texts or groups that it was also trained on flatter "
        "a score.",
    )
    yield from _elsewhere(
        result,
        result.domains,
        "Left-out domains",
        "Domain",
        "Each domain is scored by a probe trained on all the others.",
    )


def _elsewhere(
    result: "ProbeResult", sets: Sequence["Transfer"], title: str, kind: str, reading: str
) -> Iterator[Block]:
    yield Table(
        title,
        {
            kind: [test.name for test in sets],
            "Rows": [test.rows for test in sets],
            **_score_columns(result, sets),
            "Caution": [_caution(test) for test in sets],
        },
        reading,
        shown="both",
    )
    if inverted := [test.name for test in sets if test.inverted]:
        yield Paragraph(
            f"The probe is inverted on {', '.join(inverted)}: it ranks those rows the wrong way "
            "round, so it has learned something that goes with the label only in training.",
            shown="both",
        )


def _caution(test: "Transfer") -> str | None:
    counts = {"text": test.shared_texts, "group": test.shared_groups}
    shared = [f"{n:,} {unit}{'s' if n > 1 else ''}" for unit, n in counts.items() if n]
    cautions = ["inverted"] if test.inverted else []
    if shared:
        cautions.append(f"{' and '.join(shared)} also trained on")
    return "; ".join(cautions) or None


def _transfer_matrix(result: "ProbeResult") -> Iterator[Block]:
    if not (matrix := result.transfer_matrix):
        return
    plot = heat_map(
        [[(cell.auroc or cell.r2) if cell else None for cell in row] for row in matrix.cells],
        rows=matrix.names,
        columns=matrix.names,
        row_title="Trained on",
        column_title="Scored on",
        value_title="AUROC" if result.classes else "R²",
        diverging=(0, 1) if result.classes else (-1, 1),
    )
    orange = "is inverted" if result.classes else "does worse than the mean"
    yield Chart(
        "transfer",
        "Transfer between sets",
        plot,
        "A probe trained on each set, scored on each set's held-out groups. Blue carries over, "
        f"white is chance, and orange {orange}. × marks a set too small or too uniform to score.",
    )


def _learning_curve(result: "ProbeResult") -> Iterator[Block]:
    if not (curve := result.learning_curve):
        return
    plot = curves(
        [point.rows for point in curve.points],
        [Curve("Probe", [_score(point) for point in curve.points])],
        x_title="Training rows",
        y_title=_metric(result),
        log_x=True,
    )
    advice = (
        "More labels should help" if curve.more_labels_help else "No clear gain from more labels"
    )
    finding = f"{advice}: the last doubling changed the score by {written(curve.gain)}."
    yield Chart(
        "learning-curve",
        "Learning curve",
        plot,
        f"Held-out scores as the training set grows, on a logarithmic axis. {finding}",
    )
    yield Paragraph(finding, shown="terminal")


def _mistakes(result: "ProbeResult") -> Iterator[Block]:
    mistakes = result.mistakes
    yield Table(
        "Most confident mistakes" if result.classes else "Largest errors",
        {
            "Text": [clipped(mistake.text) or None for mistake in mistakes],
            "Label": [mistake.label for mistake in mistakes],
            "Predicted": [mistake.predicted for mistake in mistakes],
            "Confidence": [mistake.confidence for mistake in mistakes],
            "Where": [mistake.where for mistake in mistakes],
        },
        "Held-out rows that the probe got most wrong. Look here for wrong labels, and for what "
        "the probe reads in place of the concept.",
    )


def _by_layer(
    result: "ProbeResult",
    name: str,
    measure: str,
    lines: Sequence[Curve],
    levels: dict[str, Estimate | float | None],
    reading: str,
) -> Chart:
    plot = curves(
        [layer.layer for layer in result.layers],
        lines,
        x_title="Layer",
        y_title=measure,
        levels=levels,
        marks={"best": result.best_layer},
    )
    return Chart(name, f"{measure} by layer", plot, reading)


def _layer_columns(
    result: "ProbeResult", layers: Sequence["LayerScores"]
) -> dict[str, Sequence[Cell]]:
    def remark(layer: "LayerScores") -> str:
        return "best" if layer.layer == result.best_layer else "" if layer.defined else "undefined"

    return {
        "Layer": [layer.layer for layer in layers],
        "": [remark(layer) for layer in layers],
        **_score_columns(result, layers),
        "Control": [_control(layer) for layer in layers],
    }


def _score_columns(result: "ProbeResult", rows: Sequence["Scores"]) -> dict[str, Sequence[Cell]]:
    return {_metric(result): [_score(row) for row in rows], "AUROC": [row.auroc for row in rows]}


def _spread(result: "ProbeResult") -> list["LayerScores"]:
    """Evenly spaced layers that fit a terminal, with the last and the best."""
    layers = result.layers
    stride = -(-len(layers) // TERMINAL_LAYERS)
    return [
        layer
        for position, layer in enumerate(layers)
        if position % stride == 0 or layer.layer in (result.best_layer, layers[-1].layer)
    ]


def _position_of_best(result: "ProbeResult", layers: Sequence["LayerScores"]) -> int | None:
    return next((i for i, layer in enumerate(layers) if layer.layer == result.best_layer), None)


def _metric(result: "ProbeResult") -> str:
    return "Accuracy" if result.classes else "R²"


def _score(scores: "Scores") -> Estimate | None:
    return scores.accuracy or scores.r2


def _control(scores: "ControlledScores") -> Estimate | None:
    return scores.control_accuracy or scores.control_r2
