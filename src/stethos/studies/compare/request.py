"""All that `compare` was asked, read and checked as far as it can be without the models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stethos.data import names
from stethos.errors import InputError
from stethos.notices import notify
from stethos.workflows.labelled import Labelled, label_examples
from stethos.workflows.lineup import Lineup
from stethos.workflows.study import settings_of
from stethos.workflows.task import Task


@dataclass(frozen=True)
class Request:
    lineup: Lineup
    data: Labelled | None
    measures: list[Any] | None
    sample: int
    permutations: int
    profile: bool
    seed: int
    settings: dict[str, Any]

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        options, tokens = given["options"], given["tokens"]
        if tokens and options["pool"] not in (None, tokens):
            raise InputError("--tokens and --pool both say which tokens to read. Give one.")
        if given["sample"] < 20:
            raise InputError("--sample must be at least 20 rows.")
        if not 19 <= given["permutations"] <= 1_000_000:
            raise InputError("--permutations must be from 19, which p = 0.05 needs, to a million.")
        lineup = Lineup.of(
            [given["model"], given["other"]],
            given["data"],
            options | {"pool": tokens or options["pool"]},
            given["group"],
            [given["label"]],
        )
        data = _labelled(lineup, given["label"], given["seed"])
        if data and data.words is not None:
            lineup = replace(lineup, examples=data.examples)
        found = {"text": lineup.examples.text, "label": data and data.label, "group": lineup.group}
        if unnamed := [f"--{k} {v!r}" for k, v in found.items() if v and not (given | options)[k]]:
            notify(f"Columns found: {', '.join(unnamed)}.")
        return cls(
            lineup,
            data,
            given["measure"],
            given["sample"],
            given["permutations"],
            given["profile"],
            given["seed"],
            settings_of(given | options, study),
        )


def _labelled(lineup: Lineup, label: str | None, seed: int) -> Labelled | None:
    """Labels are optional, so a column is taken unasked only if it is called label, and serves."""
    columns = lineup.examples.table.columns
    obvious = next((name for name in columns if names.slug(name) in names.LABEL[0]), None)
    if not (chosen := label or obvious) or names.fold(chosen) == "none":
        return None
    try:
        data = label_examples(lineup.examples, chosen, lineup.group or "none")
        Task.dealt(data.labels, data.groups, np.random.default_rng(seed))
    except InputError as error:
        if label:
            raise
        notify(f"No probes are fitted to {chosen!r}. {error}")
        return None
    return data
