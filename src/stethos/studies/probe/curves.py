"""What probes learn from part of the labels: the learning curve, and description length."""

import numpy as np

from stethos.methods.probes.features import Features
from stethos.stats.measures import Array
from stethos.studies.probe.result import CurvePoint, LearningCurve
from stethos.studies.probe.scores import scores_of
from stethos.workflows.sweep import Sweep

_CURVE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_CODE_SHARES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5)
_FEWEST_ROWS = 8


def learning_curve(
    sweep: Sweep, features: Features, penalty: float, order: Array
) -> LearningCurve | None:
    """`order` places each row from 0 to 1, with groups kept together."""
    task = sweep.task
    outside = task.folds != np.arange(task.fold_count)[:, None]
    portions = [outside & (order < share) for share in _CURVE_SHARES]
    portions = [train for train in portions if train.sum(1).min() >= _FEWEST_ROWS]
    scores = [sweep.held_out(features, sweep.fit(features, train, penalty)) for train in portions]
    fits = [fit for found in scores[-2:] if (fit := task.fit(found))]
    if len(fits) < 2:
        return None
    points = [
        CurvePoint(rows=round(train.sum(1).mean()), **scores_of(task, found))
        for train, found in zip(portions, scores, strict=True)
    ]
    gain = (fits[1] - fits[0]).estimate()
    return LearningCurve(points=points, gain=gain, more_labels_help=gain.low > 0)


def compression(sweep: Sweep, features: Features, penalty: float, order: Array) -> float:
    """A uniform code's length over the online code's (Voita and Titov, 2020).

    The first portion is sent in the uniform code, and each later one by a probe fitted to all
    before it.
    """
    task = sweep.task
    shares = np.array([s for s in _CODE_SHARES if (order < s).sum() >= 2 * task.classes] or [0.5])
    sender = np.searchsorted(shares, order, "right") - 1
    fitted = sweep.fit(features, order < shares[:, None], penalty)
    sent = np.flatnonzero(sender >= 0)
    logs = task.log_probabilities(sweep.scores(features, fitted)[sender[sent], sent])
    uniform = np.log(task.classes)
    online = (
        uniform * (len(task) - len(sent))
        - logs[np.arange(len(sent)), task.labels.values[sent]].sum()
    )
    return float(uniform * len(task) / online)
