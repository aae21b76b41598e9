"""All that `erase` was asked, checked as far as it can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import Any, Self

from stethos.data.columns import column
from stethos.errors import refuse
from stethos.stats.measures import Array
from stethos.workflows.interventions import Asked, Continuations, filled
from stethos.workflows.labelled import Labelled

_BEHAVIOURS = ("choice", "loss", "masked", "classifier")


@dataclass(frozen=True)
class Request:
    asked: Asked
    data: Labelled
    held: Array
    continuations: Continuations | None
    targets: list[str]  # for a classifier

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        roles = "label", "group", "correct", "wrong", "target"
        asked = Asked.of(study, given, [given[role] for role in roles])
        examples, behaviour = asked.examples, given["behaviour"]
        pair = {name: given[name] for name in ("correct", "wrong")}
        chooses = behaviour in (None, "choice")
        continuations = Continuations.of(examples, pair) if chooses else None
        refuse(
            {
                f"--behaviour is one of {', '.join(_BEHAVIOURS)}, or in Python a function.": not (
                    chooses or callable(behaviour) or behaviour in _BEHAVIOURS
                ),
                "A choice needs two columns of continuations. Give --correct and --wrong.": (
                    behaviour == "choice" and not continuations
                ),
                "--correct and --wrong are for --behaviour choice. Leave them out.": (
                    not chooses and any(pair.values())
                ),
                "--mask-rate must be from 0 to 1.": not 0 <= given["mask_rate"] <= 1,
                "--chance must be finite.": not isfinite(given["chance"] or 0),
                "--eraser brings its own layers. Leave out --layers and --layer-of.": (
                    given["eraser"] is not None
                    and (asked.options["layers"] or given["layer_of"] is not None)
                ),
                "--layer-of chooses the layer. Leave out --layers.": (
                    given["layer_of"] is not None and asked.options["layers"]
                ),
            }
        )
        columns = continuations.columns if continuations else {}
        target = given["target"] and column(examples.table, given["target"], "--target")
        data, held = asked.labelled([*columns.values(), target])
        asked.found(label=data.label, group=data.group, **columns)
        return cls(asked, data, held, continuations, filled(examples.table, target or data.label))
