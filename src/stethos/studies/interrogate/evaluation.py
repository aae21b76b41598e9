"""How well each score tells made-up answers from right ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stethos.data.splits import deal_folds
from stethos.methods.calibration import held_out_decisions
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure
from stethos.stats.significance import held_out_p_value

FEWEST_OF_A_KIND = 5  # groups with a made-up answer, and with a right one, to fit anything
FALSE_ALARMS = np.linspace(0, 1, 41)
_FEW = 10

Scores = Sequence[float | None] | Array  # for each graded answer; None where there is none


@dataclass(frozen=True)
class Graded:
    """The answers that have both a score and a label."""

    made_up: Array
    groups: Array
    folds: Array

    @classmethod
    def dealt(cls, made_up: Array, groups: Array, seed: int) -> Self:
        groups = np.unique(groups, return_inverse=True)[1]
        folds = deal_folds(made_up.astype(np.int64), groups, np.random.default_rng(seed))
        return cls(made_up, groups, folds)

    @property
    def rarer(self) -> int:
        """The number of groups of the rarer kind."""
        return min(len(np.unique(self.groups[self.made_up == kind])) for kind in (False, True))

    def rate(self) -> Estimate:
        return measures.mean(self.made_up, self.groups).proportion()

    def auroc(self, scores: Scores, *, fitted: bool = False) -> Estimate | None:
        """Scores that were fitted are ranked only within their fold."""
        part, values = self._known(scores)
        found = measures.auroc(values, part.made_up, part.groups, part.folds if fitted else None)
        return part._share(found) if found else None

    def margin(self, scores: Scores, other: Scores) -> Estimate | None:
        """One AUROC less another, on the answers that have both scores."""
        both = np.array([scores, other], dtype=float)
        part, _ = self._known(both.sum(0))
        pair = both[:, ~np.isnan(both.sum(0))]
        first, second = (measures.auroc(values, part.made_up, part.groups) for values in pair)
        return (first - second).estimate(-1, 1) if first and second else None

    def balanced_accuracy(self, decisions: Scores) -> Estimate | None:
        part, values = self._known(decisions)
        if not part.rarer:
            return None
        kinds, right = part.made_up.astype(np.int64), (values > 0.5) == part.made_up
        sizes = np.bincount(kinds)
        recalls = np.bincount(kinds, right) / sizes
        influence = measures.by_group((right - recalls[kinds]) / (2 * sizes[kinds]), part.groups)
        return part._share(Measure(float(recalls.mean()), influence))

    def best_balanced_accuracy(self, scores: Scores) -> Estimate | None:
        """At thresholds chosen on the other folds."""
        part, values = self._known(scores)
        if part.rarer < FEWEST_OF_A_KIND:
            return None
        return part.balanced_accuracy(held_out_decisions(values, part.made_up, part.folds))

    def p_value(self, scores: Scores) -> float:
        part, values = self._known(scores)
        columns = values[:, None], part.made_up[:, None].astype(float)
        return held_out_p_value(*columns, part.groups, np.zeros_like(part.folds))

    def caught(self, scores: Scores) -> list[float] | None:
        """The ROC curve: the share of made-up answers caught at each rate of false alarms."""
        from sklearn.metrics import roc_curve

        part, values = self._known(scores)
        if not part.rarer:
            return None
        return np.interp(FALSE_ALARMS, *roc_curve(part.made_up, values)[:2]).tolist()

    def _known(self, scores: Scores) -> tuple["Graded", Array]:
        values = np.array(scores, dtype=float)
        rows = ~np.isnan(values)
        return Graded(self.made_up[rows], self.groups[rows], self.folds[rows]), values[rows]

    def _share(self, measure: Measure) -> Estimate:
        """A few answers of one kind say little of their own spread, so their number sets it."""
        if self.rarer < _FEW or measure.variance < 1e-18:
            measure = Measure(measure.value, np.zeros(self.rarer))
        return measure.proportion()
