"""What is trained: the stages in order, and each control and follow-up that needs training."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stethos.data.ragged import Integers
from stethos.engine.model import Model
from stethos.engine.readouts import Head
from stethos.engine.sweeps import sweep
from stethos.stats.measures import Array
from stethos.studies.recency.entities import FACTS_TRAINED
from stethos.studies.recency.history import History, Staged
from stethos.studies.recency.presets import Preset
from stethos.studies.recency.schedules import Phase

LONGER = 3  # times the epochs
REPORTING_EPOCHS = 5


@dataclass(frozen=True)
class Experiment:
    history: History
    trained: Staged
    preset: Preset
    given: dict[str, Any]

    @cached_property
    def stages(self) -> list[Phase]:
        return [
            self._phase(f"stage {name}", np.flatnonzero(self.trained.stages == number))
            for number, name in enumerate(self.history.names)
        ]

    @cached_property
    def mixed(self) -> Phase:
        return self._phase("all stages mixed", np.arange(len(self.trained)))

    def follow_ups(self) -> dict[str, list[Phase]]:
        found, stages = {}, self.stages
        if number := self.given["repeat"]:
            found[f"{stages[number - 1].name.capitalize()} again"] = [*stages, stages[number - 1]]
        if number := self.given["longer"]:
            long = replace(stages[number - 1], epochs=LONGER * self.preset.epochs)
            name = f"{long.name.capitalize()} for {long.epochs} epochs"
            found[name] = [*stages[: number - 1], long, *stages[number:]]
        if epochs := self.given["mix"]:
            found[f"Then all mixed ({epochs} epochs)"] = [
                *stages,
                replace(self.mixed, epochs=epochs),
            ]
        return found

    def reporting(self, items: Integers, recent: Integers) -> list[Phase]:
        """The stages, and then saying of these items whether they came first or last."""
        answers = self.history.reports.take(2 * items + recent)
        batch = -(-self.preset.batch // FACTS_TRAINED)  # as many entities as in a stage's batch
        phase = Phase("its own report", answers, items, REPORTING_EPOCHS, batch, last_only=True)
        return [*self.stages, phase]

    def reported(self, model: Model, items: Integers) -> Array:
        """The log odds that the model gives to the last stage."""
        both = self.history.reports.take((2 * items[:, None] + [0, 1]).ravel())
        answers = both.starts + both.lengths - 1
        scores = sweep(both, answers - 1, Head(model).log_probabilities(both.items[answers]), [])
        return np.diff(scores[0].numpy().reshape(-1, 2))

    def _phase(self, name: str, rows: Integers) -> Phase:
        bundles = self.trained.groups[rows] if self.preset.together else rows
        return Phase(
            name, self.trained.rows.take(rows), bundles, self.preset.epochs, self.preset.batch
        )
