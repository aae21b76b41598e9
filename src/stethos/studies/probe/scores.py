"""Held-out scores as they are reported."""

from typing import Any

from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array
from stethos.workflows.sweep import Outcome
from stethos.workflows.task import Task


def scores_of(task: Task, scores: Array) -> dict[str, Any]:
    """The fields of `Scores`."""
    if not task.classes:
        fit = task.fit(scores)
        return {"r2": fit and task.estimate(fit)}
    accuracy, auroc = task.accuracy(scores), task.auroc(scores)
    if auroc and abs(auroc.value - 0.5) + auroc.variance < 1e-12:  # a constant is exactly chance
        return {"accuracy": accuracy, "auroc": Estimate(value=0.5, low=0.5, high=0.5)}
    return {"accuracy": accuracy, "auroc": auroc and auroc.proportion()}


def controlled_scores(task: Task, control: Task, outcome: Outcome) -> dict[str, Any]:
    """The fields of `ControlledScores`."""
    fields = scores_of(task, outcome.scores)
    real = task.fit(outcome.scores)
    false = None if outcome.control is None else control.fit(outcome.control)
    if not (real and false):
        return fields
    if task.classes:
        return fields | {
            "control_accuracy": false.proportion(),
            "selectivity": (real - false).estimate(-1, 1),
        }
    return fields | {"control_r2": false.estimate(most=1), "selectivity": (real - false).estimate()}
