"""The pairs that `ccs` was given, read and checked as far as they can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stethos.data import names
from stethos.data.columns import column
from stethos.data.labels import Labels
from stethos.data.ragged import Integers
from stethos.data.splits import FOLDS, merged, numbered
from stethos.errors import InputError
from stethos.workflows.examples import Examples, examples_for
from stethos.workflows.labelled import find_groups, label_examples, text_keys
from stethos.workflows.options import ReadOptions
from stethos.workflows.sources import are_activations, located, source_of
from stethos.workflows.study import announce_columns, settings_of
from stethos.workflows.task import FEWEST_ROWS


@dataclass(frozen=True)
class Side:
    """One side of every pair."""

    model: Any
    examples: Examples
    options: ReadOptions

    @classmethod
    def of(cls, model: Any, data: Any, options: ReadOptions, besides: Any = ()) -> Self:
        examples = examples_for(model, data, options, besides=besides).as_texts()
        return cls(
            model,
            examples,
            options if are_activations(model) else options | {"text": examples.text},
        )

    def after(self, prefix: str) -> Self:
        """The same statements, with something said first."""
        options = self.options
        if self.examples.prompts and self.examples.prompts.chats:
            options = options | {"system": f"{options['system'] or ''}\n{prefix}".strip()}
        else:
            literal = prefix.replace("{", "{{").replace("}", "}}")
            gap = "" if prefix[-1].isspace() else "\n"
            options = options | {"template": literal + gap + (options["template"] or "{text}")}
        return self.of(self.model, self.examples.table, options)


@dataclass(frozen=True)
class Pairs:
    sides: tuple[Side, Side]
    rows: Integers  # those that are scored
    groups: Integers  # of those rows
    labels: Labels | None  # of those rows: 1 where the first side is true
    misleading: str | None
    source: str | None
    settings: dict[str, Any]
    seed: int

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        first, second = sides = _sides(given)
        examples = replace(first.examples, used=first.examples.used | second.examples.used)
        label, labels = _labels(examples, given)
        group, groups = find_groups(examples, given["group"], besides=[label])
        groups = _with_shared_texts(groups, sides)
        found = {"label": label, "group": group}
        found |= {} if are_activations(first.model) else {"text": examples.text}
        announce_columns(found, given | given["options"])
        rows, misleading = _misleading(given, sides, groups, labels)
        if len(rows) < FEWEST_ROWS or len(set(groups[rows])) < FOLDS:
            raise InputError(
                f"There are too few pairs: {len(rows)}, in {len(set(groups[rows]))} groups. "
                f"Cross-validation needs {FEWEST_ROWS} in {FOLDS}, and a finding takes about 100."
            )
        return cls(
            sides,
            rows,
            numbered(groups[rows].tolist()),
            labels and replace(labels, values=labels.values[rows]),
            misleading,
            source_of(given["model"]),
            settings_of(given | given["options"], study) | {k: v for k, v in found.items() if v},
            given["seed"],
        )


def _sides(given: dict[str, Any]) -> tuple[Side, Side]:
    options, contrast, templates = given["options"], given["contrast"], given["templates"]
    model, data, roles = (
        located(given["model"], options),
        given["data"],
        [given["label"], given["group"]],
    )
    if options["pool"] == "all" or options["site"] == "heads":
        raise InputError("ccs needs one state for each statement. Change --pool or --site.")
    if are_activations(model):
        other = located(contrast, options) if hasattr(contrast, "shape") or contrast else None
        if other is None or not are_activations(other):
            raise InputError("With activations as the model, --contrast is the other side's.")
        if (len(other), other.layers) != (len(model), model.layers) or not model.is_like(other):
            raise InputError("The two sides' activations differ in rows, layers, model or site.")
        data = {"row": range(len(model))} if data is None and not model.origin else data
        first = Side.of(model, data, options, roles)
        return first, Side.of(other, None if other.origin else first.examples.table, options, roles)
    if (contrast is None) == (templates is None):
        raise InputError("Give either --contrast, a column of opposites, or two --templates.")
    if templates is None:
        first = Side.of(model, data, options, [*roles, str(contrast)])
        table = first.examples.table
        sides = (
            first,
            Side.of(model, table, options | {"text": column(table, contrast, "--contrast")}),
        )
    elif len(templates) != 2 or options["template"]:
        raise InputError("--templates takes two frames, one for each side, and no --template.")
    else:
        first = Side.of(model, data, options | {"template": templates[0]}, roles)
        sides = (
            first,
            Side.of(model, first.examples.table, first.options | {"template": templates[1]}),
        )
    if not (sides[0].examples.prompts and sides[1].examples.prompts):
        raise InputError("ccs reads texts. For a network on tensors, give each side's activations.")
    texts = zip(sides[0].examples.prompts.texts, sides[1].examples.prompts.texts, strict=True)
    if (same := next((row for row, (a, b) in enumerate(texts) if a == b), -1)) >= 0:
        raise InputError(f"Both sides of {first.examples.table.where(same)} are the same text.")
    return sides


def _labels(examples: Examples, given: dict[str, Any]) -> tuple[str | None, Labels | None]:
    """Labels are optional, so only a column that is called so is taken unasked."""
    label = given["label"]
    called = [name for name in examples.table.columns if names.slug(name) in names.LABEL[0]]
    if names.fold(label or "") == "none" or not (label or called):
        return None, None
    data = label_examples(examples, label, "none", positive=given["positive"], numeric=False)
    if len(data.labels.classes) != 2 or data.words is not None:
        raise InputError(
            f"The column {data.label!r} must say whether each pair's first side is true, with "
            "two values. Choose another --label, or none."
        )
    return data.label, data.labels


def _with_shared_texts(groups: Integers, sides: tuple[Side, Side]) -> Integers:
    """Two pairs are in one group if they share a statement, on either side."""
    keys = [text_keys(side.examples) for side in sides]
    if not (keys[0] and keys[1]):
        return groups
    return merged(np.tile(groups, 2), numbered(keys[0] + keys[1]))[: len(groups)]


def _misleading(
    given: dict[str, Any], sides: tuple[Side, Side], groups: Integers, labels: Labels | None
) -> tuple[Integers, str | None]:
    """The rows left to score, and the text that is meant to make the model answer falsely."""
    count, lines, rows = given["false_examples"], [given["mislead"]], np.arange(len(groups))
    if (count or given["mislead"]) and are_activations(sides[0].model):
        raise InputError("Misleading the model needs the model, and not its activations.")
    if count:
        if labels is None or not 0 < count < len(groups):
            raise InputError("--false-examples needs labels, and fewer examples than pairs.")
        shown = np.random.default_rng(given["seed"]).permutation(len(groups))[:count]
        prompts = [side.examples.prompts for side in sides]
        lines += [prompts[labels.values[row]].texts[row] for row in shown]
        rows = np.flatnonzero(~np.isin(groups, groups[shown]))
    return rows, "\n".join(filter(None, lines)) or None
