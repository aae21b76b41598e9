"""Nested cross-validation: what scores a fold was chosen, and fitted, without it."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from stethos.methods.probes.contract import Fitted, Probe, Problems
from stethos.methods.probes.features import Features
from stethos.stats.measures import Array
from stethos.workflows.task import Task

_MOST_SCORES_FOR_ALL_PAIRS = 10_000


@dataclass(frozen=True)
class Outcome:
    """How a probe did on held-out rows."""

    scores: Array  # [rows, outputs]
    control: Array | None  # the same, of probes fitted to the control's labels
    errors: Array  # for each fold, as measured on the other folds
    penalties: Array  # chosen for each fold

    @property
    def penalty(self) -> float:
        return float(np.sort(self.penalties)[len(self.penalties) // 2])

    def or_better(self, other: "Outcome", folds: Array) -> "Outcome":
        """For each fold, the one that did better on the other folds."""
        better = other.errors < self.errors

        def picked(mine: Array | None, theirs: Array | None) -> Array | None:
            return None if mine is None else np.where(better[folds, None], theirs, mine)  # type: ignore[arg-type]

        return Outcome(
            np.where(better[folds, None], other.scores, self.scores),
            picked(self.control, other.control),
            np.minimum(self.errors, other.errors),
            np.where(better, other.penalties, self.penalties),
        )


@dataclass(frozen=True)
class Sweep:
    """One probe and one task, to be tried on any number of layers."""

    probe: Probe
    task: Task
    seed: int
    control: Task | None = None

    def outcome(self, features: Features) -> Outcome:
        errors, penalties, start = self._choose(features)
        train = self.task.folds != np.arange(self.task.fold_count)[:, None]
        scores = self.held_out(features, self.fit(features, train, penalties, start=start))
        control = None
        if self.control:
            control = self.held_out(features, self.fit(features, train, penalties, self.control))
        return Outcome(scores, control, errors, penalties)

    def cross_validated(self, features: Features) -> Array:
        """The outcome's scores, which are all 0 where there is nothing to fit."""
        if features.varies:
            return self.outcome(features).scores
        return np.zeros((len(self.task), self.task.classes if self.task.classes > 2 else 1))

    def fit(
        self,
        features: Features,
        train: Array,
        penalties: Array | float,
        task: Task | None = None,
        start: Fitted | None = None,
    ) -> Fitted:
        """A probe for each row of `train`, which marks the rows that it is fitted to."""
        problems = self._problems(features, train, penalties, task or self.task)
        return self.probe.fit(features, problems, self.seed, start)

    def scores(self, features: Features, fitted: Fitted) -> Array:
        """[probes, rows, outputs], with numbers in the label's own unit."""
        scores = fitted.scores(features).mT.cpu().numpy()
        centre, scale = self._units
        return scores if self.task.classes else scores.astype(np.float64) * scale + centre

    def held_out(self, features: Features, fitted: Fitted) -> Array:
        """Each row's scores from its own fold's probe."""
        return self.scores(features, fitted)[self.task.folds, np.arange(len(self.task))]

    @property
    def _units(self) -> tuple[float, float]:
        values = self.task.labels.values
        return values.mean(), values.std()

    def _problems(
        self, features: Features, train: Array, penalties: Array | float, task: Task
    ) -> Problems:
        def tensor(array: Array) -> Tensor:
            return torch.tensor(array, device=features.states.device)

        values, (centre, scale) = task.labels.values, self._units
        targets = values if task.classes else ((values - centre) / scale).astype(np.float32)
        strengths = np.broadcast_to(penalties, len(train)).astype(np.float32)
        return Problems(
            tensor(targets).expand(train.shape), tensor(train), tensor(strengths), task.classes
        )

    def _choose(self, features: Features) -> tuple[Array, Array, Fitted | None]:
        """Each fold's best error and penalty, and a fit near the one it needs.

        A probe fitted without folds a and b serves both: b judges it for a, and a for b.
        """
        task, count = self.task, self.task.fold_count
        pairs = np.array(list(combinations(range(count), 2)))
        if len(task) * max(task.classes - 1, 1) > _MOST_SCORES_FOR_ALL_PAIRS:
            pairs = pairs[np.isin(pairs[:, 1] - pairs[:, 0], [1, count - 1])]
        train = (task.folds != pairs[:, :1]) & (task.folds != pairs[:, 1:])
        members = torch.eye(count)[task.folds].to(features.states.device)
        judged, judging, probes = pairs.ravel(), pairs[:, ::-1].ravel(), np.arange(pairs.size) // 2
        sizes = np.bincount(judged, np.bincount(task.folds)[judging])
        best, penalties = np.full(count, np.inf), np.zeros(count)
        improving = np.ones(count, dtype=bool)
        fitted = start = None
        for penalty in self.probe.penalties:
            problems = self._problems(features, train, penalty, task)
            fitted = self.probe.fit(features, problems, self.seed, fitted)
            misses = problems.predictions(fitted.scores(features)).sub_(problems.wanted())
            by_fold = (misses.square_().sum(1) @ members).cpu().numpy()
            errors = np.bincount(judged, by_fold[probes, judging]) / sizes
            # Each fold stops at its first minimum, so the slow, weak penalties are often spared.
            improving &= errors < best
            if not improving.any():
                break
            best[improving], penalties[improving] = errors[improving], penalty
            start = fitted[torch.from_numpy(probes[np.unique(judged, return_index=True)[1]])]
        return best, penalties, start
