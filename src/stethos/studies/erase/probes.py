"""Whether a concept can be read before erasing, and what fresh probes find afterwards."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from stethos.data import splits
from stethos.methods.erasers.contract import Eraser
from stethos.methods.probes import linear
from stethos.methods.probes.features import Features
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL
from stethos.stats.measures import Array
from stethos.workflows.concept import Concept
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task

_MOST_STATES = 20_000
_PENALTY = 100.0


class FreshProbes:
    def __init__(self, concept: Concept, random: np.random.Generator) -> None:
        self.kept = np.sort(random.permutation(len(concept.items))[:_MOST_STATES])
        data, self.held = concept.data.take(concept.items[self.kept]), concept.held[self.kept]
        task = Task.whole(data.labels, data.groups)
        self.sweep = Sweep(linear.LOGISTIC if task.classes else linear.RIDGE, task, 0)
        self.judged = task.take(self.held)
        self.halves = splits.shares(splits.numbered(self.judged.groups.tolist()), random) < 0.5

    @property
    def chance(self) -> float:
        return max(self.judged.class_sizes(), default=0) / len(self.judged)

    def fields(self, states: Tensor, eraser: Eraser, tests: int) -> dict[str, Any]:
        states = states[self.kept]
        (before,) = self._scores(states, ~self.held[None])
        first = np.zeros_like(self.held)
        first[self.held] = self.halves
        train = np.stack([~self.held, first, self.held & ~first])
        after, *halves = self._scores(eraser(states), train)
        return {
            "decodable": self.judged.p_value(before) * tests <= LEVEL,
            "probe_before": self._estimate(before),
            "probe_after": self._estimate(after),
            "probe_unseen": self._estimate(np.where(self.halves[:, None], halves[1], halves[0])),
        }

    def _scores(self, states: Tensor, train: Array) -> Array:
        features = Features(states)
        if not features.varies:  # nothing is left, so only the intercept can be fitted
            features = replace(features, states=states.new_zeros(len(states), 1))
        fitted = self.sweep.fit(features, train, _PENALTY)
        return self.sweep.scores(features, fitted)[:, self.held]

    def _estimate(self, scores: Array) -> Estimate | None:
        fit = self.judged.fit(scores)
        return self.judged.estimate(fit) if fit else None
