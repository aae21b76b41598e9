"""Does a probe survive matching its classes on something else?"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.data.splits import FOLDS
from stethos.methods import balancing
from stethos.methods.probes.features import Features
from stethos.methods.probes.linear import LOGISTIC
from stethos.stats.levels import LEVEL
from stethos.stats.measures import Array
from stethos.workflows.balances import Balance
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task

_FEWEST_OF_A_CLASS = 4 * FOLDS


def balance(name: str, sweep: Sweep, features: Features, statistics: Tensor) -> Balance:
    """The probe is fitted and scored again on matched rows, and on as many random ones."""
    task, random = sweep.task, np.random.default_rng(sweep.seed)
    cues = balancing.with_squares(statistics)
    alone = task.accuracy(Sweep(LOGISTIC, task, sweep.seed).cross_validated(cues))
    labels = task.labels.values
    rows = balancing.matched(cues, labels, task.folds, random)
    if (
        len(rows) < _FEWEST_OF_A_CLASS * task.classes
        or len(set(task.folds[rows])) < task.fold_count
    ):
        return Balance(on=name, rows=len(rows), alone=alone)
    # The same number of each class in each fold, so that only the matching differs.
    kinds = task.folds * task.classes + labels
    others = np.concatenate(
        [
            random.choice(np.flatnonzero(kinds == kind), count, replace=False)
            for kind, count in enumerate(np.bincount(kinds[rows]))
        ]
    )
    (part, scores), downsampled = (_on(sweep, features, some) for some in (rows, np.sort(others)))
    return Balance(
        on=name,
        rows=len(rows),
        alone=alone,
        balanced=part.accuracy(scores),
        downsampled=Task.accuracy(*downsampled),
        survives=part.p_value(scores) < LEVEL,
    )


def logit_statistics(model: Any, sequences: Ragged, reads: Integers) -> Tensor:
    """Of the model's prediction at each read, which is a place in `sequences.items`."""
    from stethos.engine.readouts import Head
    from stethos.engine.sweeps import sweep

    return sweep(sequences, reads, Head(model).summary(balancing.logit_statistics), [])[0]


def _on(sweep: Sweep, features: Features, rows: Integers) -> tuple[Task, Array]:
    task = sweep.task.take(rows)
    states = features.states[torch.from_numpy(rows)]
    return task, replace(sweep, task=task, control=None).cross_validated(Features(states))
