"""All that `probe` was asked, read and checked as far as it can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stethos.data import names
from stethos.data.columns import column
from stethos.data.labels import Labels
from stethos.data.pairs import unpaired
from stethos.errors import InputError, refuse
from stethos.notices import notify
from stethos.studies.probe.confounds import confounds
from stethos.workflows.examples import examples_for, read_data
from stethos.workflows.labelled import Labelled, group_names, label_examples
from stethos.workflows.options import ReadOptions
from stethos.workflows.sources import are_activations, located, opened, source_of
from stethos.workflows.study import announce_columns, settings_of
from stethos.workflows.task import Task

MOST_DOMAINS = 50


@dataclass(frozen=True)
class TestSet:
    data: Labelled
    activations: Any  # its own, where the model is only activations


@dataclass(frozen=True)
class Request:
    model: Any
    source: str | None  # the model's name or path, where it was given as one
    data: Labelled
    tests: list[TestSet]
    domains: list[str] | None  # of each row of the table
    method: str
    options: ReadOptions
    settings: dict[str, Any]
    penalty: float | None
    matrix: bool
    random_weights: bool
    description_length: bool
    balance: dict[str, Any]  # each column's values as numbers, or None for what is built in
    seed: int

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        options, domain = given["options"], given["domain"]
        model = located(given["model"], options)
        data = _labelled(model, given["data"], given)
        examples = data.examples
        domain = domain and column(examples.table, domain, "--domain")
        Task.dealt(data.labels, data.groups, np.random.default_rng(0))
        found = {"text": examples.text, "label": data.label, "group": data.group}
        if given["contrast"]:  # the label, and perhaps the group, are not columns of the file
            found = {"text": examples.text}
        announce_columns(found, given | options)
        method = given["method"] or ("ridge" if data.labels.numeric else "logistic")
        _check(given, method, data, model)
        if are_activations(model):
            del found["text"]
        elif method == "attention":
            options = options | {"pool": "all"}
        words = data.words is not None and not data.labels.numeric
        return cls(
            model=model,
            source=source_of(given["model"]),
            data=data,
            tests=[_test_set(test, model, data, given) for test in given["test"] or ()],
            domains=_domains(data, domain) if domain else None,
            method=method,
            options=options,
            settings=settings_of(given | given["options"], study)
            | {name: value for name, value in found.items() if value},
            penalty=given["penalty"],
            matrix=given["matrix"],
            random_weights=given["random_weights"],
            description_length=words if (asked := given["description_length"]) is None else asked,
            balance=confounds(given["balance"] or [], data, method),
            seed=given["seed"],
        )


def _labelled(model: Any, data: Any, given: dict[str, Any], like: Labels | None = None) -> Labelled:
    options, others = given["options"], [given["domain"], *(given["balance"] or ())]
    label, group, positive = given["label"], given["group"], given["positive"]
    if given["contrast"]:
        if label or data is None or are_activations(model):
            raise InputError("--contrast takes a model and data, and stands in for --label.")
        pairs = unpaired(read_data(data, options), options["text"], given["contrast"], group)
        data, label, group = pairs.table, pairs.label, pairs.group
        options, positive = options | {"text": pairs.text}, positive or pairs.text
    examples = examples_for(model, data, options, besides=[label, group, *others])
    numeric = True if given["method"] == "ridge" else given["numeric"]
    return label_examples(
        examples, label, group, positive=positive, numeric=numeric, like=like, besides=others
    )


def _check(given: dict[str, Any], method: str, data: Labelled, model: Any) -> None:
    numeric, options = data.labels.numeric, given["options"]
    problems = {
        f"The {method} probe is for classes, and these labels are numbers. Use --method ridge, "
        "or --no-numeric.": numeric and method in ("logistic", "mean-difference"),
        "Description length is for classes. Leave it out.": numeric and given["description_length"],
        "--penalty must be above 0.": given["penalty"] is not None
        and not 0 < given["penalty"] < np.inf,
        "--matrix needs other sets, given with --test.": given["matrix"]
        and not (given["test"] or given["domain"]),
        "--domain has its own matrix. Leave out --matrix.": given["matrix"]
        and given["test"]
        and given["domain"],
        "--random-weights needs a language model, given by name or loaded.": given["random_weights"]
        and (are_activations(model) or data.examples.inputs is not None),
        "The attention probe pools tokens itself. Leave --pool out.": method == "attention"
        and options["pool"] not in (None, "all"),
    }
    refuse(problems)


def _domains(data: Labelled, domain: str) -> list[str]:
    folded = group_names(data.examples, domain, "domain")
    written = dict(zip(folded[::-1], data.examples.table.columns[domain][::-1], strict=True))
    if not 2 <= len(written) <= MOST_DOMAINS:
        raise InputError(
            f"--domain needs 2 to {MOST_DOMAINS} values, and {domain!r} has {len(written):,}. "
            "To keep many small sets whole, use --group."
        )
    return [str(written[name]).strip() for name in folded]


def _test_set(test: Any, model: Any, data: Labelled, given: dict[str, Any]) -> TestSet:
    own, options = None, given["options"]
    if are_activations(model):
        paired = isinstance(test, tuple)
        own, test = (opened(test[0]), test[1]) if paired else (opened(test), None)
        if not are_activations(own):
            raise InputError(
                "With activations in the model's place, each --test must be saved activations "
                "too, or in Python a pair (activations, labels)."
            )
    if test is not None and data.examples.inputs is None:
        test = read_data(test, options)
    table = own.origin.table if own and own.origin and test is None else test
    columns = getattr(table, "columns", table) or ()

    def kept(name: str | None) -> str | None:
        """A file with other headers, or none, is still clear where its columns are obvious."""
        return name if name and names.fold(name) in map(names.fold, columns) else None

    text, label, group = kept(data.examples.text), kept(data.label), kept(data.group) or "none"
    same = given | {"options": options | {"text": text}, "label": label, "group": group}
    found = _labelled(own or model, test, same, like=data.labels)
    if (found.examples.text, found.label) != (data.examples.text, data.label):
        notify(
            f"{found.examples.table.source} has other columns: its text is "
            f"{found.examples.text!r} and its label {found.label!r}."
        )
    return TestSet(found, own)
