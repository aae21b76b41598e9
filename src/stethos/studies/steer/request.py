"""All that `steer` was asked, checked as far as it can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stethos.data import splits
from stethos.data.columns import find_group
from stethos.data.ragged import Integers
from stethos.errors import refuse
from stethos.stats.measures import Array
from stethos.workflows.interventions import Asked, Continuations
from stethos.workflows.labelled import Labelled, row_groups

STRENGTHS = [0.5, 1.0, 2.0]


@dataclass(frozen=True)
class Request:
    asked: Asked
    data: Labelled | None  # a saved direction needs no labels
    groups: Integers  # of each row
    held: Array
    continuations: Continuations | None
    strengths: list[float]  # ascending; each is tried with both signs

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        roles = "label", "group", "toward", "away"
        asked = Asked.of(study, given, [given[role] for role in roles])
        examples, function = asked.examples, given["behaviour"]
        pair = {name: given[name] for name in ("toward", "away")}
        continuations = None if function else Continuations.of(examples, pair, texts=True)
        strengths = sorted({abs(strength) for strength in given["strengths"] or STRENGTHS} - {0})
        refuse(
            {
                "--behaviour is a function, and so is for Python. Use --toward and --away.": (
                    function is not None and not callable(function)
                ),
                "A function is the whole response. Leave out --toward and --away.": (
                    function and any(pair.values())
                ),
                "--strengths needs finite numbers, and one that is not 0.": (
                    not strengths or not np.isfinite(strengths).all()
                ),
                "--max-harm must be above 0.": not given["max_harm"] > 0,
                "--samples and --sample-tokens cannot be under 0 and 1.": (
                    given["samples"] < 0 or given["sample_tokens"] < 1
                ),
                "--direction brings its own layer. Leave out --layer and --layer-of.": (
                    given["direction"] is not None
                    and not given["layer"] is given["layer_of"] is None
                ),
                "--layer-of chooses the layer. Leave out --layer.": (
                    given["layer_of"] is not None and given["layer"] is not None
                ),
            }
        )
        columns = continuations.columns if continuations else {}
        if given["direction"] is not None and (continuations or function) and not given["label"]:
            group = find_group(examples.table, given["group"], besides={examples.text or ""})
            groups = row_groups(examples, group)
            refuse({"Steering is judged on 8 distinct texts or more. Add rows.": groups.max() < 7})
            random = np.random.default_rng(given["seed"])
            held = splits.shares(groups, random) < given["judged"] / len(groups)
            asked.found(group=group, **columns)
            return cls(asked, None, groups, held, continuations, strengths)
        data, held = asked.labelled(columns.values())
        refuse({"steer takes one label for each text, not for each word.": data.words is not None})
        asked.found(label=data.label, group=data.group, **columns)
        return cls(asked, data, data.groups, held, continuations, strengths)
