"""All that `recency` was asked, read and checked as far as it can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from stethos.errors import InputError, refuse
from stethos.studies.recency.own import FEWEST_IN_A_STAGE, MOST_STAGES, Own
from stethos.workflows.examples import Examples, examples_for
from stethos.workflows.options import FileOptions, PromptOptions, ReadOptions, with_defaults
from stethos.workflows.sources import are_activations, located, source_of
from stethos.workflows.study import announce_columns, flag, settings_of

MOST_ENTITIES = 200_000
_READING = *PromptOptions.__annotations__, *FileOptions.__annotations__
_MADE_UP = "stages", "entities", "style", "level", "self_report"
_OWN = "stage", "order", "group", "test", "base", "place", *_READING
_FOLLOW_UPS = "repeat", "longer", "mix", "mixed_control"
_TRAINING = "preset", "epochs", "batch", "learning_rate", "lora", "save_model", "test", *_FOLLOW_UPS


@dataclass(frozen=True)
class Request:
    model: Any
    source: str | None
    base: Any
    data: Own | None
    test: Own | None
    place: Examples | None
    trains: bool
    given: dict[str, Any]
    options: ReadOptions
    settings: dict[str, Any]

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        options = with_defaults(**given["options"], layers=given["layers"])
        settings = settings_of(given | given["options"], study)
        model = located(given["model"], options)
        base = located(given["base"], options | {"revision": None})
        trains = base is None and not are_activations(model)
        made_up = trains and given["data"] is None
        _refuse_any(settings, _OWN if made_up else (), "is for your own texts. Give them as data")
        _refuse_any(settings, () if made_up else _MADE_UP, "is for made-up entities. Leave it out")
        _refuse_any(
            settings, () if trains else _TRAINING, "is for training, and this model is trained"
        )
        data = test = place = None
        if not made_up:
            data = Own.read(model, given["data"], given, options)
            found = {"text": data.examples.text, "stage": data.stage, "group": data.group}
            announce_columns(found, given | options)
            settings |= {name: value for name, value in found.items() if value}
            if given["test"] is not None:
                test = Own.read(model, given["test"], given | {"order": data.names}, options)
            (test or data).check_size()
            if are_activations(base) and are_activations(model):
                examples_for(base, data.examples.table, options)  # or refuse other rows
            if given["place"] is not None:
                place = examples_for(model, given["place"], options, besides=[data.stage])
        _check(given, model, base, len(data.names) if data else given["stages"] or 2)
        return cls(
            model,
            source_of(given["model"]),
            base,
            data,
            test,
            place,
            trains,
            given,
            options,
            settings,
        )


def _refuse_any(settings: dict[str, Any], names: tuple[str, ...], reason: str) -> None:
    if name := next((name for name in names if name in settings), None):
        raise InputError(f"{flag(name)} {reason}.")


def _check(given: dict[str, Any], model: Any, base: Any, stages: int) -> None:
    ranges = {
        "stages": (2, MOST_STAGES),
        "entities": (FEWEST_IN_A_STAGE * stages, MOST_ENTITIES),
        "repeat": (1, stages),
        "longer": (1, stages),
        **dict.fromkeys(["epochs", "mix", "lora"], (1, 10_000)),
        "batch": (1, 1_000_000),
    }
    for name, (least, most) in ranges.items():
        if given[name] is not None and not least <= given[name] <= most:
            raise InputError(f"{flag(name)} is from {least:,} to {most:,}, not {given[name]:,}.")
    rate, folder = given["learning_rate"], given["save_model"]
    folder = folder and folder.expanduser()
    problems = {
        "--learning-rate must lie between 0 and 1.": rate is not None and not 0 < rate < 1,
        "--self-report asks about entities, so it needs --level entity.": given["self_report"]
        and given["level"] == "sample",
        "Give activations for both the model and --base, or for neither.": base is not None
        and are_activations(base) != are_activations(model),
        "--place needs the model itself.": given["place"] is not None and are_activations(model),
        f"{folder} is in the way. Give --save-model a new folder.": folder
        and folder.exists()
        and (folder.is_file() or any(folder.iterdir())),
    }
    refuse(problems)
