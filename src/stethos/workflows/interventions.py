"""What the studies that edit a model were asked, checked as far as it can be without the model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stethos.data import names, splits
from stethos.data.columns import column
from stethos.data.prompts import Prompts
from stethos.data.table import Table, is_blank
from stethos.errors import InputError, refuse
from stethos.reports.result import Provenance
from stethos.stats.measures import Array
from stethos.workflows.examples import Examples, examples_for
from stethos.workflows.labelled import Labelled, label_examples
from stethos.workflows.options import ReadOptions, SiteOptions, with_defaults
from stethos.workflows.provenance import provenance
from stethos.workflows.sources import are_activations, opened
from stethos.workflows.study import announce_columns, flag, settings_of
from stethos.workflows.task import Task

_HELD_OUT_FOLDS = 2  # of five


@dataclass(frozen=True)
class Asked:
    """A study's own arguments, and its examples."""

    given: dict[str, Any]
    options: ReadOptions
    examples: Examples
    prompts: Prompts
    settings: dict[str, Any]

    @classmethod
    def of(
        cls, study: Callable[..., Any], given: dict[str, Any], besides: list[str | None]
    ) -> Self:
        """`besides` are columns with another role than the text's."""
        own = {name: given[name] for name in SiteOptions.__annotations__ if name in given}
        options = with_defaults(**given["options"], **own)
        refuse(
            {
                "--controls must be from 1 to 100.": not 1 <= given["controls"] <= 100,
                "--judged must be 8 or more.": given.get("judged", 8) < 8,
                "--margin must be above 0.": not 0 < given.get("margin", 1) < np.inf,
                f"{study.__name__} runs the model, so activations will not do. Give the model.": (
                    are_activations(opened(given["model"]))
                ),
            }
        )
        examples = examples_for(given["model"], given["data"], options, besides=besides)
        return cls(
            given,
            options,
            examples,
            examples.required_prompts(),
            settings_of(given | given["options"], study),
        )

    def __getitem__(self, name: str) -> Any:
        return self.given[name]

    def labelled(self, besides: Collection[str | None]) -> tuple[Labelled, Array]:
        """The examples with their labels, and which of them are held out."""
        given = self.given
        data = label_examples(
            self.examples,
            given["label"],
            given["group"],
            positive=given["positive"],
            numeric=given["numeric"],
            besides=besides,
        )
        return data, held_out(data, given["judged"], np.random.default_rng(given["seed"]))

    def found(self, **columns: str | None) -> None:
        """Record the columns in use, and print those that the user did not name."""
        columns = {"text": self.examples.text, **columns}
        announce_columns(columns, self.given | self.options)
        self.settings.update({name: value for name, value in columns.items() if value})

    def provenance(self, model: str, fingerprint: str | None) -> Provenance:
        return provenance(model, fingerprint, self.examples.table, self.settings)


def prompts_of(data: Any, **options: Any) -> Prompts:
    """Of any further texts that a study reads."""
    return examples_for("", data, with_defaults(**options)).required_prompts()


@dataclass(frozen=True)
class Continuations:
    """Two ways for each text to go on."""

    columns: dict[str, str]  # by option, where a column holds them
    first: list[str]
    second: list[str]
    notes: list[str]

    @classmethod
    def of(
        cls, examples: Examples, given: dict[str, str | None], texts: bool = False
    ) -> Self | None:
        """From two options. Left out, columns of their own names are used if there are both.

        With `texts`, a value that is no column is the continuation of every row.
        """
        table, present = examples.table, set(map(names.fold, examples.table.columns))
        if not any(given.values()):
            if not present >= given.keys():
                return None
            given = {option: option for option in given}
        if not all(given.values()):
            raise InputError(f"{' and '.join(map(flag, given))} go together. Give both.")
        columns = {
            option: column(table, str(value), flag(option))
            for option, value in given.items()
            if not texts or names.fold(str(value)) in present
        }
        first, second = (
            filled(table, columns[option]) if option in columns else [str(value)] * len(table)
            for option, value in given.items()
        )
        if same := [row for row in range(len(table)) if first[row] == second[row]]:
            raise InputError(
                f"Both continuations of {table.where(same[0])} are the same. "
                f"Check {' and '.join(map(flag, given))}, or remove the row."
            )
        prompts, notes = examples.prompts, []
        if prompts and not prompts.chats:
            joints = (text[-1] + more[0] for text, more in zip(prompts.texts, first, strict=True))
            if glued := sum(joint.isalpha() and joint.isascii() for joint in joints):
                notes.append(
                    f"Continuations that join their text with no space: {glued:,}. They are used "
                    "as given, so begin each with a space if it is a new word."
                )
        return cls(columns, first, second, notes)


def filled(table: Table, name: str) -> list[str]:
    cells = table.columns[name]
    if empty := [row for row, cell in enumerate(cells) if is_blank(cell) and not _is_space(cell)]:
        raise InputError(
            f"{name!r} is empty in {table.where(empty[0])}. Fill it in or remove the row."
        )
    return list(map(str, cells))


def _is_space(cell: Any) -> bool:
    return isinstance(cell, str) and bool(cell)


def held_out(data: Labelled, most_rows: int, random: np.random.Generator) -> Array:
    """Which items are judged: two fifths of the groups, or as many as hold about `most_rows`."""
    task = Task.dealt(data.labels, data.groups, random)
    held = task.folds < _HELD_OUT_FOLDS
    share = most_rows / len(np.unique(data.rows[held]))
    held[held] = splits.shares(splits.numbered(task.groups[held].tolist()), random) < share
    if len(np.unique(data.labels.values[~held])) < 2:
        raise InputError("The rows left to fit on all have one label. Add rows, or change --group.")
    return held
