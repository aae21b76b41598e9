"""One concept in one model, as it was asked, and checked as far as it can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Self

import numpy as np

from stethos.data import names, splits
from stethos.data.columns import column
from stethos.data.pairs import unpaired
from stethos.data.ragged import Integers
from stethos.errors import InputError, refuse
from stethos.workflows.examples import Examples, examples_for, read_data
from stethos.workflows.interventions import Continuations
from stethos.workflows.labelled import Labelled, group_names, label_examples
from stethos.workflows.options import ReadOptions, with_defaults
from stethos.workflows.sources import are_activations, located, source_of
from stethos.workflows.study import settings_of
from stethos.workflows.task import Task

MOST_CONTROLS = 200


@dataclass(frozen=True)
class UserTask:
    """What the model should still be able to do."""

    examples: Examples
    own: bool  # its rows are the concept's, so only the judged ones count
    continuations: Continuations | None
    function: Callable[..., Any] | None


@dataclass(frozen=True)
class Request:
    given: dict[str, Any]
    model: Any
    options: ReadOptions
    data: Labelled  # its groups keep pairs whole
    pairs: Integers | None
    task: UserTask | None
    name: str  # of the concept
    columns: dict[str, str | None]  # those in use, by option
    settings: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.given[name]

    @property
    def source(self) -> str | None:
        return source_of(self.given["model"])

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        options, data = given["options"], given["data"]
        model = located(given["model"], options)
        _check(given, are_activations(model))
        label, group, pair, positive = (given[k] for k in ("label", "group", "pair", "positive"))
        if given["contrast"]:
            table = read_data(data, options)
            both = unpaired(table, options["text"], given["contrast"], group)
            data, label, group = both.table, both.label, both.group
            options, positive = options | {"text": both.text}, positive or both.text
        besides = [label, group, pair, given["correct"], given["wrong"]]
        examples = examples_for(model, data, options, besides=besides)
        pair = None if given["contrast"] else _pair_column(examples, pair)
        found = label_examples(
            examples, label, group, positive=positive, besides=[pair, *besides[3:]]
        )
        if found.words is not None or len(found.labels.classes) != 2:
            raise InputError(
                f"geometry contrasts two classes of whole texts, and {found.label!r} is not such a "
                "label. Keep the rows of two classes, or choose another --label."
            )
        pairs = np.arange(len(found)) // 2 if given["contrast"] else None
        if pair:
            pairs = splits.numbered(group_names(found.examples, pair, "pair"))
        if pairs is not None:
            found = _regrouped(found, splits.merged(found.groups, pairs))
        Task.dealt(found.labels, found.groups, np.random.default_rng(0))
        columns = {"text": None if are_activations(model) else examples.text}
        if not given["contrast"]:  # else these are not columns of the file
            columns |= {"label": found.label, "group": found.group, "pair": pair}
        settings = settings_of(given | given["options"], study)
        settings |= {option: name for option, name in columns.items() if name}
        task = _task(model, found.examples, given)
        return cls(given, model, options, found, pairs, task, _name(found), columns, settings)


def _check(given: dict[str, Any], modelless: bool) -> None:
    behaviour, options = given["behaviour"], given["options"]
    choice = given["correct"] or given["wrong"]
    tasked = choice or behaviour is not None or given["task"] is not None
    partial = options["layers"] or options["site"] != "block"
    refuse(
        {
            "--threshold must be above 0 and below 1.": not 0 < given["threshold"] < 1,
            "--width must be 1 or more.": given["width"] is not None and given["width"] < 1,
            f"--controls must be from 1 to {MOST_CONTROLS}.": (
                not 1 <= given["controls"] <= MOST_CONTROLS
            ),
            "--judged must be 16 or more.": given["judged"] < 16,
            "geometry reads one state for each text. Use another --pool.": options["pool"] == "all",
            "--contrast takes a model and data, and stands in for --label and --pair.": (
                given["contrast"]
                and (given["label"] or given["pair"] or given["data"] is None or modelless)
            ),
            "A behaviour is a function, given in Python. Use --correct and --wrong.": (
                behaviour is not None and not callable(behaviour)
            ),
            "Give a behaviour, or --correct and --wrong, but not both.": behaviour and choice,
            "A task and --in-sample belong to the ablations, which need a model with all of its "
            "blocks. Give one, and leave out --no-ablate, --layers and --site.": (
                (tasked or given["in_sample"]) and (modelless or partial or not given["ablate"])
            ),
        }
    )


def _pair_column(examples: Examples, name: str | None) -> str | None:
    table = examples.table
    if name is not None:
        return None if names.fold(name) == "none" else column(table, name, "--pair")
    for other, cells in table.columns.items():
        is_named = names.slug(other) in map(names.slug, ("pair", "pair_id"))
        if is_named and 2 * len(set(map(str, cells))) == len(cells):
            return other
    return None


def _regrouped(data: Labelled, groups: Integers) -> Labelled:
    if len(np.unique(groups)) < 3 <= len(np.unique(data.groups)):
        raise InputError(
            "The pairs join nearly all the groups into one. Give each pair a name of its own, or "
            "use --pair none."
        )
    return replace(data, groups=groups)


def _name(data: Labelled) -> str:
    """A column called "label" says less than its file's name."""
    source = data.examples.table.source
    plain = names.fold(data.label) == "label" and not source.startswith("<")
    return PurePath(source).stem.removeprefix("example:") if plain else data.label


def _task(model: Any, examples: Examples, given: dict[str, Any]) -> UserTask | None:
    choice = {name: given[name] for name in ("correct", "wrong")}
    own = given["task"] is None
    if own and not (any(choice.values()) or given["behaviour"]):
        return None
    if not own:
        reading = {name: given["options"][name] for name in ("chat", "start_token")}
        besides = [name or option for option, name in choice.items()]
        examples = examples_for(model, given["task"], with_defaults(**reading), besides=besides)
    if given["behaviour"]:
        return UserTask(examples, own, None, given["behaviour"])
    if not (continuations := Continuations.of(examples, choice)):
        raise InputError("--task needs two columns of continuations. Give --correct and --wrong.")
    return UserTask(examples, own, continuations, None)
