"""What each command was asked, read and checked as far as it can be without the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stethos.data.labels import Labels
from stethos.errors import InputError, refuse
from stethos.notices import notify
from stethos.studies.monitor.holdout import held_out, is_positive
from stethos.studies.monitor.inputs import check_form, framed, present
from stethos.studies.monitor.spec import Goal, Lesson, Spec, folder_of
from stethos.workflows.examples import Examples, examples_for, read_data
from stethos.workflows.labelled import Labelled, label_examples
from stethos.workflows.options import ReadOptions
from stethos.workflows.sources import are_activations, located, source_of
from stethos.workflows.study import announce_columns, flag, settings_of

DEFAULT_FPR = 0.05
DEFAULT_WINDOW = 8


@dataclass(frozen=True)
class Request:
    model: Any
    source: str | None  # the model's name or path, where it was given as one
    data: Labelled
    lesson: Lesson
    window: int | None
    direction: Any
    layer_of: Any
    options: ReadOptions
    settings: dict[str, Any]

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        options, label, group = given["options"], given["label"], given["group"]
        _check_options(given)
        model = _language_model(given["model"], options)
        examples = examples_for(model, given["data"], options, besides=[label, group])
        data = label_examples(examples, label, group, positive=given["positive"])
        _check_labels(data, given["positive"])
        found = {"text": examples.text, "label": data.label, "group": data.group}
        announce_columns(found, given | options)
        costed = given["miss_cost"] is not None
        goal = Goal(
            max_fpr=None if costed else given["max_fpr"] or DEFAULT_FPR,
            false_alarm_cost=given["false_alarm_cost"],
            miss_cost=given["miss_cost"],
            base_rate=given["base_rate"] or float(is_positive(data).mean()),
        )
        held_out(data, goal.max_fpr, given["seed"])
        if options["out"] is None:
            notify("Without --out, the monitor is not saved.")
        lesson = Lesson(
            label=data.label,
            group=data.group,
            classes=list(data.labels.classes),
            layers=options["layers"],
            goal=goal,
            seed=given["seed"],
        )
        settings = settings_of(given | options, study) | {k: v for k, v in found.items() if v}
        window = given["window"] or DEFAULT_WINDOW if given["live"] else None
        if window and data.examples.prompts.chats:  # type: ignore[union-attr]
            options = options | {"turn": "assistant"}
            examples = examples_for(model, examples.table, options | {"text": examples.text})
            data = label_examples(examples, data.label, group, positive=given["positive"])
        chosen = given["direction"], given["layer_of"]
        return cls(model, source_of(model), data, lesson, window, *chosen, options, settings)


def _check_options(given: dict[str, Any]) -> None:
    options, live = given["options"], given["live"]
    for name in ("max_fpr", "base_rate"):
        if given[name] is not None and not 0 < given[name] < 1:
            raise InputError(f"{flag(name)} is between 0 and 1, such as 0.01, not {given[name]}.")
    costs = [given[name] for name in ("false_alarm_cost", "miss_cost") if given[name] is not None]
    places = [given["direction"], given["layer_of"], options["layers"]]
    problems = {
        "Give both --false-alarm-cost and --miss-cost.": len(costs) == 1,
        "A cost must be above 0.": not all(0 < cost < math.inf for cost in costs),
        "Give either --max-fpr or the costs.": costs and given["max_fpr"],
        "Give only one of --direction, --layer-of and --layers.": sum(
            place is not None for place in places
        )
        > 1,
        "--window is 1 or more tokens, and needs --live.": given["window"] is not None
        and not (live and given["window"] >= 1),
        "To score every token, use --live in place of --pool all.": options["pool"] == "all",
        "--live reads each token of a reply. Leave out --pool, --turn and --template.": live
        and (options["pool"] or options["template"] or options["turn"] not in (None, "assistant")),
        "A monitor reads a whole layer. Choose another --site than heads.": options["site"]
        == "heads",
        "A monitor's span must be found again in new rows. Give it as a column.": not isinstance(
            options["span"], str | None
        ),
    }
    refuse(problems)


def _language_model(model: Any, options: Any) -> Any:
    if are_activations(model := located(model, options)):
        raise InputError("A monitor runs the model, so it needs the model and not activations.")
    return model


def _check_labels(data: Labelled, positive: str | None) -> None:
    if data.examples.prompts is None or data.words is not None or data.labels.numeric:
        raise InputError(f"A monitor needs a class for each text, which {data.label!r} is not.")
    if len(data.labels.classes) > 2 and positive is None:
        raise InputError(
            f"{data.label!r} has {len(data.labels.classes)} classes. Name the one that raises an "
            "alarm with --positive."
        )


def _framed_rows(spec: Spec, data: Any, model: Any, text: str | None, options: Any) -> Examples:
    if model is not None:
        _language_model(model, options)
    examples = framed(spec.reading, read_data(data, options), text=text)
    check_form(spec.reading, examples)
    return examples


def _check_elsewhere(dir: Path, options: Any) -> None:
    if options["out"] and folder_of(options["out"]).resolve() == folder_of(dir).resolve():
        raise InputError(f"--out would replace the monitor's own report in {dir}. Name another.")


def rows_to_score(dir: Path, data: Any, model: Any, text: str | None, options: Any) -> Examples:
    _check_elsewhere(dir, options)
    examples = _framed_rows(Spec.read(dir), data, model, text, options)
    announce_columns({"text": examples.text}, {"text": text})
    return examples


def rows_to_verify(
    dir: Path,
    data: Any,
    model: Any,
    text: str | None,
    label: str | None,
    group: str | None,
    options: Any,
) -> Labelled:
    _check_elsewhere(dir, options)
    spec = Spec.read(dir)
    examples, lesson = _framed_rows(spec, data, model, text, options), spec.lesson
    if lesson.group and not (group or present(examples.table, lesson.group)):
        raise InputError(
            f"The monitor was fitted with the groups {lesson.group!r}, which "
            f"{examples.table.source} lacks. Name their column with --group, or say --group none."
        )
    labelled = label_examples(
        examples,
        label or present(examples.table, lesson.label),
        group or lesson.group or "none",
        like=Labels(tuple(lesson.classes), np.empty(0), numeric=False),
    )
    found = {"text": examples.text, "label": labelled.label, "group": labelled.group}
    announce_columns(found, {"text": text, "label": label, "group": group})
    return labelled
