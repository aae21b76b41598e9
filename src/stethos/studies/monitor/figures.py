"""What a monitor's reports show."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Table, percent
from stethos.reports.charts import Curve, curves

if TYPE_CHECKING:
    from stethos.studies.monitor.result import FitResult, ScoreResult, VerifyResult


def fit_blocks(result: "FitResult") -> Iterator[Block]:
    yield KeyFigures(
        {
            "Recall": result.recall,
            "False alarms": result.fpr,
            "AUROC": result.auroc,
            "Miscalibration": result.calibration_error,
            "Layer": result.layer,
            "Threshold": result.threshold,
        }
    )
    goal = result.goal
    aim = (
        "The threshold was set on those negatives, and is"
        if goal.max_fpr
        else f"The threshold has the least expected cost on the fitted rows, with "
        f"{goal.false_alarm_cost:g} for a false alarm and {goal.miss_cost:g} for a miss. It is"
    )
    unit = (
        f"the highest score in a generation, averaged over about {result.window} tokens"
        if result.window
        else "one score of each text"
    )
    yield Paragraph(
        f"Of {result.rows:,} rows, {result.held_out_positives:,} positives (“{result.positive}”) "
        f"and {result.held_out_negatives:,} independent negatives had no part in the fit, and give "
        f"these figures. {aim} for {unit}."
        + (" The bound is one-sided, so a two-sided interval may pass it." if goal.max_fpr else "")
    )
    yield from _per_thousand(result)
    yield from _charts(result)
    controls = result.controls
    yield Table(
        "Controls",
        {
            "Predictor": [control.name for control in controls],
            "AUROC": [control.auroc for control in controls],
            "The monitor's lead": [control.margin for control in controls],
        },
        "Each is fitted and scored on the same rows as the monitor. The first is the same probe "
        "on shuffled labels, and the others ignore the model.",
        shown="both",
    )


def _per_thousand(result: "FitResult") -> Iterator[Block]:
    rows = result.per_thousand
    yield Table(
        "In a thousand inputs",
        {
            "Base rate": [percent(row.base_rate) for row in rows],
            "Alarms": [row.alarms for row in rows],
            "True": [row.true_alarms for row in rows],
            "False": [row.false_alarms for row in rows],
            "Missed": [row.misses for row in rows],
            "Precision": [row.precision for row in rows],
        },
        "The base rate is the share of inputs that are positive. Where it is low, most alarms are "
        "false even at a low false-alarm rate. Probabilities are for the marked row.",
        highlight=[row.base_rate for row in rows].index(result.goal.base_rate),
        shown="both",
    )


def _charts(result: "FitResult") -> Iterator[Block]:
    rates, bins, layers = result.tradeoffs, result.calibration, result.layers
    within = rates[0].fpr <= result.fpr.value <= rates[-1].fpr
    plot = curves(
        [rate.fpr for rate in rates],
        [
            Curve("Monitor", [rate.recall for rate in rates]),
            Curve("Chance", [rate.fpr for rate in rates], control=True),
        ],
        x_title="False-alarm rate",
        y_title="Recall",
        marks={"this threshold": result.fpr.value} if within else None,
        log_x=True,
    )
    yield Chart(
        "recall",
        "Recall at other thresholds",
        plot,
        "The recall that a lower threshold would buy, for more false alarms.",
    )
    predicted = [found.predicted for found in bins]
    plot = curves(
        predicted,
        [
            Curve("Observed", [found.observed for found in bins]),
            Curve("Perfect", predicted, control=True),
        ],
        x_title="Predicted probability",
        y_title="Share that is positive",
    )
    reading = (
        "Held-out rows in bins of equal size, at their own base rate. The probabilities were "
        "fitted without them. Miscalibration is the mean gap between the lines."
    )
    yield Chart("calibration", "Calibration", plot, reading)
    if len(layers) > 1:
        plot = curves(
            [layer.layer for layer in layers],
            [Curve("Probe", [layer.auroc for layer in layers])],
            x_title="Layer",
            y_title="AUROC",
            marks={"chosen": result.layer},
        )
        reading = (
            "Cross-validated among the fitted rows. Scoring stops at the monitor's layer, so an "
            "earlier one is cheaper: choose it with --layers."
        )
        yield Chart("layers", "The choice of layer", plot, reading)


def score_blocks(result: "ScoreResult") -> Iterator[Block]:
    yield KeyFigures(
        {
            "Rows": len(result.rows),
            "Flagged": result.flagged,
            "Unfamiliar": sum(row.unfamiliar for row in result.rows),
            "Threshold": result.threshold,
        }
    )
    rows = result.highest
    yield Table(
        "The highest scores",
        {
            "Text": [row.text for row in rows],
            "Where": [row.where for row in rows],
            "Score": [row.score for row in rows],
            "Probability": [row.probability for row in rows],
            "Flagged": [row.flagged for row in rows],
        },
        "Every row's score is in scores.csv, in the order of the data."
        + (" tokens.html colours each text by its tokens' scores." if result.traces else ""),
        shown="both",
    )


def verify_blocks(result: "VerifyResult") -> Iterator[Block]:
    rows = {"As it was": (result.recall_before, result.fpr_before)}
    if check := result.check:
        rows["On this model"] = check.recall, check.fpr
    if refit := result.refit:
        rows["Fitted again"] = refit.recall, refit.fpr
    yield Table(
        "Before and after",
        {
            "Monitor": list(rows),
            "Recall": [recall for recall, _ in rows.values()],
            "False-alarm rate": [fpr for _, fpr in rows.values()],
        },
        f"Checked on {check.positives:,} positives and {check.negatives:,} independent negatives "
        f"that the probe was not fitted on. Of their states, {percent(check.unfamiliar.value)} are "
        "unfamiliar to it."
        if check
        else "",
        shown="both",
    )
    if refit:
        yield Paragraph("What follows is of the monitor that was fitted again.")
        yield from fit_blocks(refit)
