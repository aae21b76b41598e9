"""Telling stages apart, and lining them up, on held-out groups."""

from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from stethos.data import splits
from stethos.data.labels import Labels
from stethos.data.ragged import Integers
from stethos.methods.axis import Axis
from stethos.methods.probes.features import Features
from stethos.methods.probes.linear import LOGISTIC
from stethos.notices import progress
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array
from stethos.store.activations import Activations
from stethos.studies.recency.history import History
from stethos.workflows.sweep import Outcome, Sweep
from stethos.workflows.task import Task


class Analysis:
    """States are [templates, items, width]. A probe reads their mean over the templates."""

    def __init__(self, history: History, seed: int, device: torch.device) -> None:
        self.names, self.probed, self.device = history.names, history.probed, device
        random = np.random.default_rng(seed)
        labels = Labels(tuple(self.names), self.probed.stages, False)
        self.whole = Task.dealt(labels, self.probed.groups, random)
        self.ends, self.task = self._pair(0, len(self.names) - 1)
        shuffled = splits.permuted(
            self.task.labels.values, splits.numbered(self.task.groups), random
        )
        self.sweep = Sweep(LOGISTIC, self.task, seed)
        self.shuffled = self.task.relabelled(shuffled)

    def states(self, activations: Activations, layer: int) -> Tensor:
        return activations.layer(layer).unflatten(0, (-1, len(self.probed))).to(self.device)

    def features(self, states: Tensor) -> Features:
        """Of the first and the last stage."""
        return Features(states.mean(0)[self.ends])

    def scores(self, states: Tensor) -> Array:
        return self.sweep.cross_validated(self.features(states))

    def by_layer(self, activations: Activations) -> dict[int, Outcome]:
        """For each layer at which states differ."""
        found, sweep = {}, replace(self.sweep, control=self.shuffled)
        with progress("Fitting probes", len(activations.layers), "layer") as bar:
            for layer in activations.layers:
                if (features := self.features(self.states(activations, layer))).varies:
                    found[layer] = sweep.outcome(features)
                bar.update()
        return found

    def nested(self, outcomes: dict[int, Outcome]) -> Outcome:
        """Each fold is scored at the layer that the other folds chose."""
        return reduce(lambda a, b: a.or_better(b, self.task.folds), outcomes.values())

    def quick_accuracy(self, features: Features, task: Task, penalty: float) -> Estimate | None:
        """At one penalty, for the many cells of a map."""
        if not features.varies:
            return None
        sweep = replace(self.sweep, task=task)
        train = task.folds != np.arange(task.fold_count)[:, None]
        return task.accuracy(sweep.held_out(features, sweep.fit(features, train, penalty)))

    def pairs(self, states: Tensor, penalty: float, ends: Estimate) -> list[list[Estimate | None]]:
        """`ends` is the figure for the first and last stage, on which the layer was chosen."""
        count, mean = len(self.names), states.mean(0)
        cells: list[list[Estimate | None]] = [[None] * count for _ in range(count)]
        for a, b in combinations(range(count), 2):
            rows, task = self._pair(a, b)
            cells[a][b] = cells[b][a] = (
                ends
                if b - a == count - 1
                else self.quick_accuracy(Features(mean[rows]), task, penalty)
            )
        return cells

    def axes(self, states: Tensor) -> list[Axis]:
        """For each fold, the axis of the other folds."""
        mean, stages = states.mean(0), torch.from_numpy(self.probed.stages).to(self.device)
        others = (self.whole.folds != fold for fold in range(self.whole.fold_count))
        return [Axis.of(mean[rows], stages[rows]) for rows in others]

    def placed(self, states: Tensor, axes: list[Axis]) -> Array:
        """[templates, items, 2], about each template's mean and in its standard deviations."""
        places = np.empty((*states.shape[:2], 2))
        for fold, axis in enumerate(axes):
            found = axis.place(states[:, self.whole.folds == fold]).cpu().numpy()
            places[:, self.whole.folds == fold] = found - found.mean(1, keepdims=True)
        return places / places.std(1, keepdims=True).clip(1e-30)

    def centroids(self, positions: Array) -> list[Estimate]:
        stages = (self.probed.stages == stage for stage in range(len(self.names)))
        return [measures.mean(positions[s], self.whole.groups[s]).estimate() for s in stages]

    def _pair(self, earlier: int, later: int) -> tuple[Integers, Task]:
        rows = np.flatnonzero(np.isin(self.probed.stages, [earlier, later]))
        values = (self.probed.stages[rows] == later).astype(np.int64)
        labels = Labels((self.names[earlier], self.names[later]), values, False)
        return rows, replace(self.whole.take(rows), labels=labels)
