"""All that `reshape` was asked, read and checked as far as it can be without the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from stethos.data import names
from stethos.data.columns import column, values
from stethos.data.ragged import Integers
from stethos.errors import InputError
from stethos.stats.measures import Array
from stethos.studies.reshape.targets import read_target
from stethos.workflows.labelled import row_groups
from stethos.workflows.lineup import Lineup
from stethos.workflows.sources import are_activations
from stethos.workflows.study import settings_of

FEWEST_GROUPS = 40
_MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class Split:
    train: Integers
    validation: Integers  # steers the training
    test: Integers  # is all that the result reports


@dataclass(frozen=True)
class Request:
    lineup: Lineup
    target: str | Array | None  # none where it is the other network's map
    label: str | None
    split: Split
    groups: Integers
    kernel: Literal["linear", "rbf"]
    steps: int
    learning_rate: float | None
    tolerance: float
    seed: int
    settings: dict[str, Any]

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        other, rate = given["other"], given["learning_rate"]
        if (given["target"] is None) == (other is None):
            raise InputError("Give one of --target, such as low or heart, and --other.")
        if given["steps"] < 1 or not (rate is None or 0 < rate < math.inf):
            raise InputError("--steps and --learning-rate must be above 0.")
        if not 0 <= given["tolerance"] < 1:
            raise InputError("--tolerance is a share of accuracy: 0.01 is one point.")
        target = read_target(given["target"]) if other is None else None
        models = [given["model"], *[other] * (other is not None)]
        lineup = Lineup.of(
            models, given["data"], given["options"], given["group"], [given["label"]]
        )
        if any(map(are_activations, lineup.sources)):
            raise InputError("Activations cannot be trained. Give the model itself.")
        table = lineup.examples.table
        obvious = next((n for n in table.columns if names.slug(n) in names.LABEL[0]), None)
        label = given["label"] or obvious
        groups = row_groups(lineup.examples, lineup.group)
        return cls(
            lineup,
            target,
            column(table, label, "--label") if label and names.fold(label) != "none" else None,
            _split(groups, np.random.default_rng(given["seed"])),
            groups,
            given["kernel"],
            given["steps"],
            rate,
            given["tolerance"],
            given["seed"],
            settings_of(given | given["options"], study),
        )

    def classes(self, count: int, known: dict[str, int]) -> Integers | None:
        """Each row's label as one of the network's outputs: its number, or its name in `known`."""
        if self.label is None:
            return None
        table = self.lineup.examples.table
        codes = {form: k for k in range(count) for form in (str(k), f"{k}.0")}
        codes |= {names.fold(name): k for name, k in known.items()}
        found = [codes.get(names.fold(str(cell))) for cell in values(table, self.label)]
        if None in found:
            raise InputError(
                f"The label of {table.where(found.index(None))} is not one of the network's "
                f"classes, 0 to {count - 1}. Give class numbers, or --label none."
            )
        return np.array(found)


def _split(groups: Integers, random: np.random.Generator) -> Split:
    """A fifth of the groups to test on and a fifth to validate on, up to a limit."""
    numbers = np.unique(groups, return_inverse=True)[1]
    if (count := numbers.max() + 1) < FEWEST_GROUPS:
        raise InputError(
            f"There are too few different rows or groups: {count}. Give at least {FEWEST_GROUPS}."
        )
    held = max(1, min(count // 5, _MOST_HELD_OUT * count // len(groups)))
    parts = np.minimum(random.permutation(count)[numbers] // held, 2)
    return Split(*(random.permutation(np.flatnonzero(parts == part)) for part in (2, 1, 0)))
