"""Fit on some groups, set the threshold on the others, and set the outcome beside its controls."""

from dataclasses import replace
from typing import Any

import numpy as np

from stethos.engine.encoding import default_pool
from stethos.errors import InputError
from stethos.reports.result import Provenance
from stethos.stats.calibration import calibrate
from stethos.stats.measures import Array
from stethos.stats.thresholds import cheapest_threshold, rate_at_rank
from stethos.studies.monitor.borrowing import Borrowed, borrowed
from stethos.studies.monitor.fitted import FAMILIAR, Monitor, Tensors
from stethos.studies.monitor.holdout import held_out, is_positive, row_hashes
from stethos.studies.monitor.inputs import options_of, reading_of
from stethos.studies.monitor.judging import Judge, outlooks
from stethos.studies.monitor.learning import binary, learn
from stethos.studies.monitor.reader import identity_of
from stethos.studies.monitor.request import Request
from stethos.studies.monitor.result import Control, FitResult
from stethos.studies.monitor.spec import Identity, Lesson, Reading, Spec
from stethos.studies.monitor.verdicts import fit_verdict
from stethos.workflows.baselines import bag_of_words, length
from stethos.workflows.labelled import Labelled
from stethos.workflows.reading import open_model, provenance_of
from stethos.workflows.task import Task


def run(request: Request) -> FitResult:
    options, data, lesson = request.options, request.data, request.lesson
    model = open_model(request.model, data.examples, options)
    if request.window and not model.causal:
        raise InputError(f"--live is for models that generate, and {model.name} is no decoder.")
    identity, taken = identity_of(model, options), None
    whole = request.direction is not None
    if (source := request.direction if whole else request.layer_of) is not None:
        taken = borrowed(source, whole, identity, data)
        options = options | {"site": taken.site}
        lesson = lesson.model_copy(update={"layers": taken.layers})
    pool = "mean" if request.window else options["pool"] or default_pool(model)
    reading = reading_of(data.examples, options, pool, request.window)
    provenance = provenance_of(model, request.source, data.examples, options, request.settings)
    return fit_monitor(model, identity, data, reading, lesson, options, provenance, taken)


def fit_monitor(
    model: Any,
    identity: Identity,
    data: Labelled,
    reading: Reading,
    lesson: Lesson,
    options: Any,
    provenance: Provenance,
    taken: Borrowed | None = None,
) -> FitResult:
    data, goal = binary(data), lesson.goal
    held = held_out(data, goal.max_fpr, lesson.seed)
    fitted = data.take(np.flatnonzero(~held))
    task = Task.dealt(fitted.labels, fitted.groups, np.random.default_rng(lesson.seed))
    how = options_of(
        reading, layers=lesson.layers, cache=options["cache"], device=options["device"]
    )
    vector = taken.vector if taken else None
    learned = learn(model, data, held, task, reading, how, vector, lesson.seed)
    judge, scores, positive = Judge(data, held), learned.held.scores, is_positive(fitted)
    if goal.max_fpr:
        threshold = judge.bounded(scores, goal.max_fpr)
        fpr = rate_at_rank(judge.alarms(scores, threshold), len(judge.negatives))
    else:
        costs = np.array([goal.false_alarm_cost, goal.miss_cost])
        expected = costs * [1 - goal.base_rate, goal.base_rate]
        threshold = cheapest_threshold(learned.rehearsed, positive, *expected)
        fpr = judge.fpr(scores, threshold)
    tensors = Tensors(learned.detector, np.unique(row_hashes(data)[~held]))
    spec = Spec(
        model=identity,
        reading=reading,
        lesson=lesson,
        layer=learned.layer,
        threshold=threshold,
        calibration=calibrate(learned.rehearsed, positive),
        farthest=farthest(learned.held.distances),
        longest=int(learned.held.by_token.lengths[judge.negatives].max()),
        recall=judge.recall(scores, threshold),
        fpr=fpr,
        tensors=tensors.hash,
    )
    auroc, bins = judge.auroc(scores), judge.reliability(scores, spec.calibration)
    controls = [
        Control(
            name=name,
            auroc=(theirs := judge.auroc(rival)).proportion(),
            margin=(auroc - theirs).estimate(),
        )
        for name, rival in {
            "shuffled labels": learned.shuffled,
            **_rivals(data, held, task),
        }.items()
    ]
    result = FitResult(
        verdict=fit_verdict(spec, auroc.proportion(), controls[1:]),
        notes=[*data.notes, *learned.notes, *(taken.notes if taken else [])],
        provenance=provenance,
        label=lesson.label,
        positive=lesson.classes[-1],
        goal=goal,
        window=reading.window,
        layer=spec.layer,
        threshold=threshold,
        rows=len(data),
        held_out_negatives=len(judge.negatives),
        held_out_positives=int(judge.positive.sum()),
        recall=spec.recall,
        fpr=fpr,
        auroc=auroc.proportion(),
        calibration_error=sum(b.rows * abs(b.predicted - b.observed.value) for b in bins)
        / len(scores),
        calibration=bins,
        per_thousand=outlooks(spec.recall, fpr, goal.base_rate),
        tradeoffs=judge.tradeoffs(scores),
        controls=controls,
        layers=learned.layers,
    )
    return result.holding(Monitor(spec, tensors, model))


def farthest(distances: Array) -> float:
    return float(np.quantile(distances, FAMILIAR, method="higher")) * 1.001  # past any rounding


def _rivals(data: Labelled, held: Array, task: Task) -> dict[str, Array]:
    """Predictors that ignore the model. The held-out rows are one more fold to them."""
    folds = np.full(len(data), task.fold_count)
    folds[~held] = task.folds
    whole, texts = replace(task, labels=data.labels, groups=data.groups, folds=folds), data.forms()
    return {
        "bag of words": bag_of_words(texts, whole)[held, 0],
        "length": length(texts, whole)[held, 0],
    }
