"""The user's own texts, each tagged with a stage."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from stethos.data import names
from stethos.data.columns import column, find_label
from stethos.data.numbers import AmbiguousNumberError, read_numbers
from stethos.data.ragged import Integers
from stethos.data.table import Table
from stethos.data.wording import listed, quoted
from stethos.errors import InputError
from stethos.notices import notify
from stethos.workflows.examples import Examples, examples_for
from stethos.workflows.labelled import find_groups, group_names
from stethos.workflows.options import ReadOptions

MOST_STAGES = 50
FEWEST_IN_A_STAGE = 20
_STAGES = "stage", "phase"
_GROUPS = "entity", "alias"
_NUMBERED = re.compile(r"(\D*)(\d+)|(\d{4})-(\d\d?)(?:-(\d\d?))?")  # "stage 3", or an ISO date


@dataclass(frozen=True)
class Own:
    examples: Examples
    stage: str  # the columns
    group: str | None
    names: list[str]  # from first to last
    stages: Integers
    groups: Integers

    @classmethod
    def read(cls, model: Any, data: Any, given: dict[str, Any], options: ReadOptions) -> Self:
        besides = [given["stage"], given["group"], *_STAGES, *_GROUPS]
        examples = examples_for(model, data, options, besides=besides).as_texts()
        table = examples.table
        stage = given["stage"] or _called(table, _STAGES) or _only_labels(examples)
        stage = column(table, stage, "--stage")
        group, groups = find_groups(
            examples, given["group"] or _called(table, _GROUPS), besides=[stage]
        )
        cells = group_names(examples, stage, "stage")
        order = _checked(given["order"], cells, table) if given["order"] else _order(cells)
        numbers = {name: number for number, name in enumerate(order)}
        return cls(examples, stage, group, order, np.array([numbers[c] for c in cells]), groups)

    def check_size(self) -> None:
        for number, name in enumerate(self.names):
            if (count := len(np.unique(self.groups[self.stages == number]))) < FEWEST_IN_A_STAGE:
                raise InputError(
                    f"Stage {quoted(name)} has {count} distinct texts or groups in "
                    f"{self.examples.table.source}, and needs {FEWEST_IN_A_STAGE}. Add some, or "
                    "merge stages."
                )


def _called(table: Table, usual: tuple[str, ...]) -> str | None:
    return next((name for name in table.columns if names.slug(name) in usual), None)


def _only_labels(examples: Examples) -> str:
    try:
        return find_label(examples.table, None, besides=examples.used)
    except InputError:
        columns = listed(examples.table.columns)
        raise InputError(f"Name the column of stages with --stage: one of {columns}.") from None


def _order(cells: list[str]) -> list[str]:
    """By their numbers, or else as the file has them, if each stage's rows are together."""
    distinct = list(dict.fromkeys(cells))
    if not 2 <= len(distinct) <= MOST_STAGES:
        raise InputError(f"There must be 2 to {MOST_STAGES} stages, not {len(distinct):,}.")
    keys = _numbers(distinct)
    if not keys and sum(1 for _ in groupby(cells)) > len(distinct):
        raise InputError(f"The order of the stages {listed(distinct)} is not clear. Give --order.")
    if keys and len(set(keys.values())) < len(distinct):
        raise InputError(f"Two of the stages {listed(distinct)} are one. Write them alike.")
    order = sorted(distinct, key=keys.__getitem__) if keys else distinct
    notify(f"Stages, from first to last: {', '.join(order)}.")
    return order


def _numbers(distinct: list[str]) -> dict[str, Any]:
    """Each name's place in time, where all are numbers, dates, or one word with a number."""
    try:
        if len(numbers := read_numbers(distinct)) == len(distinct):
            return numbers
    except AmbiguousNumberError:
        return {}
    matches = [match for name in distinct if (match := _NUMBERED.fullmatch(name))]
    if len(matches) < len(distinct) or len({match[1] for match in matches}) > 1:
        return {}
    return {m[0]: tuple(int(part) for part in m.groups()[1:] if part) for m in matches}


def _checked(order: list[str], cells: list[str], table: Table) -> list[str]:
    order = [names.fold(name) for name in order]
    if not 2 <= len(set(order)) == len(order) <= MOST_STAGES:
        raise InputError(f"--order names 2 to {MOST_STAGES} stages, each once.")
    if (row := next((row for row, cell in enumerate(cells) if cell not in order), -1)) >= 0:
        raise InputError(
            f"The stage {quoted(cells[row])} in {table.where(row)} is none of {listed(order)}."
        )
    if unused := set(order) - set(cells):
        raise InputError(f"{table.source} has no row of stage {quoted(min(unused))}.")
    return order
