"""How a threshold does on groups that the probe never saw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stethos.stats import measures
from stethos.stats.calibration import Calibration
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure
from stethos.stats.thresholds import bounded_threshold
from stethos.studies.monitor.holdout import is_positive, one_negative_a_group
from stethos.studies.monitor.result import Bin, Outlook, Tradeoff
from stethos.workflows.labelled import Labelled

_MOST_BINS = 10
_ROWS_IN_A_BIN = 20
_BASE_RATES = (0.001, 0.01, 0.1)
_TRADEOFFS = 12


@dataclass(frozen=True)
class Judge:
    """The scores that its methods take are those of the held-out rows alone."""

    data: Labelled
    held: Array

    @cached_property
    def positive(self) -> Array:
        return is_positive(self.data)[self.held]

    @cached_property
    def groups(self) -> Array:
        return self.data.groups[self.held]

    @cached_property
    def negatives(self) -> Array:
        """The independent ones."""
        return np.flatnonzero(self.held).searchsorted(one_negative_a_group(self.data, self.held))

    def bounded(self, scores: Array, rate: float) -> float:
        return bounded_threshold(scores[self.negatives], rate)

    def alarms(self, scores: Array, threshold: float) -> int:
        return int((scores[self.negatives] > threshold).sum())

    def fpr(self, scores: Array, threshold: float) -> Estimate:
        return self._flagged(scores, threshold, self.negatives)

    def recall(self, scores: Array, threshold: float) -> Estimate:
        return self._flagged(scores, threshold, self.positive)

    def auroc(self, scores: Array) -> Measure:
        return measures.auroc(scores, self.positive, self.groups)  # type: ignore[return-value]

    def tradeoffs(self, scores: Array) -> list[Tradeoff]:
        """With the threshold at the highest negative, and at others down to their median."""
        negatives = np.sort(scores[self.negatives])
        ranks = np.unique(np.geomspace(1, len(negatives) / 2, _TRADEOFFS).round().astype(int))
        return [
            Tradeoff(fpr=rank / (len(negatives) + 1), recall=self.recall(scores, negatives[-rank]))
            for rank in ranks
        ]

    def reliability(self, scores: Array, calibration: Calibration) -> list[Bin]:
        chances = calibration.probabilities(scores, self.positive.mean())
        count = np.clip(len(scores) // _ROWS_IN_A_BIN, 2, _MOST_BINS)
        bins = np.quantile(chances, np.arange(1, count) / count).searchsorted(chances)
        return [
            Bin(
                predicted=chances[rows].mean(),
                observed=measures.mean(self.positive[rows], self.groups[rows]).proportion(),
                rows=len(rows),
            )
            for rows in measures.fold_rows(bins, len(bins))
        ]

    def _flagged(self, scores: Array, threshold: float, rows: Array) -> Estimate:
        return measures.mean(scores[rows] > threshold, self.groups[rows]).proportion()


def outlooks(recall: Estimate, fpr: Estimate, base_rate: float) -> list[Outlook]:
    """Per thousand inputs, at this base rate and at some others."""

    def per_thousand(rate: Estimate, share: float) -> Estimate:
        return Estimate(**{end: 1000 * share * value for end, value in rate})

    found = []
    for rate in sorted({base_rate, *_BASE_RATES}):
        caught, false = per_thousand(recall, rate), per_thousand(fpr, 1 - rate)
        alarms = caught.value + false.value
        found.append(
            Outlook(
                base_rate=rate,
                alarms=alarms,
                true_alarms=caught,
                false_alarms=false,
                misses=1000 * rate - caught.value,
                precision=caught.value / alarms if alarms else None,
            )
        )
    return found
