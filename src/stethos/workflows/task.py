"""Labels with their groups and folds, and how predictions of them are scored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stethos.data.labels import Labels
from stethos.data.ragged import Integers
from stethos.data.splits import deal_folds
from stethos.errors import InputError
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure
from stethos.stats.significance import held_out_p_value

FEWEST_ROWS = 8
FEWEST_GROUPS = 3  # of a class: one to score, one to choose on, one to train on


@dataclass(frozen=True)
class Task:
    """Scores are [rows, outputs]: one logit for two classes, one for each of more, or a number."""

    labels: Labels
    groups: Integers
    folds: Integers

    @classmethod
    def dealt(cls, labels: Labels, groups: Integers, random: np.random.Generator) -> Self:
        groups = np.unique(groups, return_inverse=True)[1]
        _check_size(labels, groups)
        return cls(labels, groups, deal_folds(labels.values, groups, random))

    @classmethod
    def whole(cls, labels: Labels, groups: Integers) -> Self:
        """Rows that one probe scores together."""
        return cls(labels, groups, np.zeros_like(groups))

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def classes(self) -> int:
        """0 for numbers."""
        return len(self.labels.classes)

    @cached_property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def relabelled(self, values: Array) -> Self:
        return replace(self, labels=replace(self.labels, values=values))

    def take(self, rows: Array) -> Self:
        labels = replace(self.labels, values=self.labels.values[rows])
        return replace(self, labels=labels, groups=self.groups[rows], folds=self.folds[rows])

    def predicted(self, scores: Array) -> Array:
        if not self.classes:
            return scores[:, 0]
        return scores.argmax(1) if self.classes > 2 else (scores[:, 0] > 0).astype(np.int64)

    def log_probabilities(self, scores: Array) -> Array:
        """[rows, classes]"""
        from scipy.special import log_softmax

        logits = scores if self.classes > 2 else np.pad(scores, ((0, 0), (1, 0)))
        return log_softmax(logits.astype(np.float64), axis=1)

    def class_sizes(self) -> list[int]:
        return np.bincount(self.labels.values, None, self.classes).tolist() if self.classes else []

    def errors(self, scores: Array) -> Array:
        """Each row's squared error: of its probabilities (the Brier score), or of its number."""
        if not self.classes:
            return (scores[:, 0] - self.labels.values) ** 2
        wanted = self.labels.values[:, None] == np.arange(self.classes)
        return ((np.exp(self.log_probabilities(scores)) - wanted) ** 2).sum(1)

    def fit(self, scores: Array) -> Measure | None:
        """Accuracy, or R² for numbers."""
        if not self.classes:
            return measures.r_squared(scores[:, 0], self.labels.values, self.groups)
        return self._hits(scores)

    def estimate(self, fit: Measure) -> Estimate:
        """A `fit`, with the interval that suits it."""
        return fit.proportion() if self.classes else fit.estimate(most=1)

    def accuracy(self, scores: Array) -> Estimate:
        return self._hits(scores).proportion()

    def auroc(self, scores: Array) -> Measure | None:
        """The mean over classes of one against the rest."""
        if not self.classes:
            return None
        evidence, targets = self._columns(scores)
        pairs = zip(np.ascontiguousarray(evidence.T), targets.T, strict=True)
        each = (measures.auroc(a, b, self.groups, self.folds) for a, b in pairs)
        found = [measure for measure in each if measure]
        return measures.average(found) if found else None

    def strength(self, scores: Array) -> Measure | None:
        """What predictors are compared by: AUROC, which no threshold blurs, or else R²."""
        return self.auroc(scores) if self.classes else self.fit(scores)

    def p_value(self, scores: Array) -> float:
        evidence, targets = self._columns(scores)
        return held_out_p_value(evidence, targets.astype(np.float64), self.groups, self.folds)

    def _hits(self, scores: Array) -> Measure:
        return measures.mean(self.predicted(scores) == self.labels.values, self.groups)

    def _columns(self, scores: Array) -> tuple[Array, Array]:
        values = self.labels.values[:, None]
        if self.classes > 2:
            return self.log_probabilities(scores), values == np.arange(self.classes)
        return scores, values == 1 if self.classes else values


def _check_size(labels: Labels, groups: Integers) -> None:
    if len(groups) < FEWEST_ROWS:
        raise InputError(
            f"There are too few rows: {len(groups)}. Cross-validation needs {FEWEST_ROWS} at the "
            "very least, and a finding usually takes 100 or more."
        )
    count = groups.max() + 1
    remedy = "Add rows" if count == len(groups) else "Add distinct texts, or use a finer --group"
    if labels.numeric:
        if count < FEWEST_GROUPS:
            raise InputError(f"There are too few groups: {count}. {remedy}.")
        return
    pairs = np.unique(labels.values * count + groups)
    spread = np.bincount(pairs // count, minlength=len(labels.classes))
    second = np.argsort(-spread, kind="stable")[1]
    if spread[second] < FEWEST_GROUPS:
        unit = "rows" if count == len(groups) else "groups"
        raise InputError(
            f"The class {labels.classes[second]!r} has too few {unit}: {spread[second]}, where "
            f"cross-validation needs {FEWEST_GROUPS}. {remedy}, or check --label."
        )
