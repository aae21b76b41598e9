"""The rows that a reader is shown: a sample in two dimensions, and the worst mistakes."""

import numpy as np
import torch

from stethos.methods.probes.features import Features
from stethos.reports.blocks import clipped
from stethos.stats.measures import Array, fold_rows
from stethos.studies.probe.result import LayerView, Mistake, View
from stethos.workflows.labelled import Labelled
from stethos.workflows.task import Task

_MOST_POINTS = 500
_MOST_MISTAKES = 12


class Viewer:
    """Places the same rows at each layer, turned so that they move as little as they can."""

    def __init__(self, data: Labelled, task: Task, random: np.random.Generator) -> None:
        self.data, self.task = data, task
        self.sample = np.sort(random.permutation(len(task))[:_MOST_POINTS])
        self.points: dict[int, Array] = {}

    def add(self, layer: int, scores: Array, features: Features) -> None:
        if self.task.classes:
            scores = scores.copy()
            for rows in fold_rows(self.task.folds, len(scores)):  # their penalties may differ
                scores[rows] /= scores[rows].std(0).mean() or 1
        points = scores[self.sample].astype(np.float64)
        previous = next(reversed(self.points.values()), None)
        if self.task.classes > 2:
            points = _turned(_components(points, 2), previous)
        else:
            rest = _components(_apart_from(self._states(features), points), 1)
            rest = _turned(rest, None if previous is None else previous[:, 1:])
            points = np.hstack([points, rest])
        self.points[layer] = points

    def _states(self, features: Features) -> Array:
        rows = torch.from_numpy(self.sample).to(features.states.device)
        if features.owners is not None:  # a text's last token stands for it
            rows = torch.searchsorted(features.owners, rows, right=True) - 1
        states = features.states[rows].cpu().numpy()
        states = states - states.mean(0)
        return states / states.std(0).clip(1e-12)

    def view(self) -> View:
        values, names = self.task.labels.values[self.sample], self.task.labels.classes
        x, y = "Probe's score", "Largest other direction"
        if self.task.classes > 2:
            x, y = "First direction of the probe's scores", "Second direction"
        return View(
            texts=[clipped(self.data.shown(item)) for item in self.sample.tolist()],
            labels=[names[value] for value in values] if names else values.tolist(),
            x_title=x,
            y_title=y,
            layers=[
                LayerView(layer=layer, x=_rounded(points[:, 0]), y=_rounded(points[:, 1]))
                for layer, points in self.points.items()
            ],
        )


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.4g}") for value in values]


def _apart_from(states: Array, scores: Array) -> Array:
    centred = (scores - scores.mean()).astype(np.float32)
    centred /= np.linalg.norm(centred) or 1
    return states - centred * (centred * states).sum(0)


def _components(rows: Array, count: int) -> Array:
    """The leading principal components, each of unit variance."""
    # In torch, because numpy's threads would fight with torch's.
    centred = torch.from_numpy(rows - rows.mean(0)).float()
    left = torch.randn(len(rows), count + 2, generator=torch.Generator().manual_seed(0))
    for _ in range(8):
        left = torch.linalg.qr(centred @ (centred.T @ left)).Q
    return left[:, :count].double().numpy() * len(rows) ** 0.5


def _turned(points: Array, previous: Array | None) -> Array:
    if previous is None:
        return points
    left, _, right = np.linalg.svd(points.T @ previous)
    return points @ left @ right


def mistakes(data: Labelled, task: Task, scores: Array) -> list[Mistake]:
    """The wrong answers given with most confidence, or for numbers the furthest off."""
    values, predicted, names = task.labels.values, task.predicted(scores), task.labels.classes
    wrong = np.flatnonzero(predicted != values)
    if names:
        badness = np.exp(task.log_probabilities(scores[wrong]).max(1))
    else:
        badness = np.abs(predicted - values)[wrong]

    def written(value: float) -> str:
        return names[int(value)] if names else f"{value:.4g}"

    return [
        Mistake(
            where=data.examples.table.where(int(data.rows[wrong[k]])),
            text=clipped(data.shown(int(wrong[k]))),
            label=written(values[wrong[k]]),
            predicted=written(predicted[wrong[k]]),
            confidence=float(badness[k]) if names else None,
        )
        for k in np.argsort(-badness, kind="stable")[:_MOST_MISTAKES]
    ]
