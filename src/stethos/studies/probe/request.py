"""All that `probe` was asked, read and checked as far as it can be without the model."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stethos.data.columns import column
from stethos.engine.checkpoint import locate
from stethos.errors import InputError
from stethos.notices import notify
from stethos.workflows.examples import examples_for
from stethos.workflows.labelled import Labelled, group_names, label_examples
from stethos.workflows.options import ReadOptions
from stethos.workflows.sources import are_activations, opened
from stethos.workflows.study import settings_of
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
    seed: int

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        options, model, domain = given["options"], opened(given["model"]), given["domain"]
        roles = given["label"], given["group"], domain
        examples = examples_for(model, given["data"], options, besides=roles)
        domain = domain and column(examples.table, domain, "--domain")
        numeric = True if given["method"] == "ridge" else given["numeric"]
        data = label_examples(
            examples, *roles[:2], positive=given["positive"], numeric=numeric, besides=[domain]
        )
        Task.dealt(data.labels, data.groups, np.random.default_rng(0))
        if isinstance(model, str | os.PathLike):
            locate(os.fspath(model), options["revision"])
        found = {"text": examples.text, "label": data.label, "group": data.group}
        if unnamed := [f"--{k} {v!r}" for k, v in found.items() if v and not (given | options)[k]]:
            notify(f"Columns found: {', '.join(unnamed)}.")
        method = given["method"] or ("ridge" if data.labels.numeric else "logistic")
        _check(given, method, data, model)
        if are_activations(model):
            del found["text"]
        elif method == "attention":
            options = options | {"pool": "all"}
        words = data.words is not None and not data.labels.numeric
        return cls(
            model=model,
            source=os.fspath(name)
            if isinstance(name := given["model"], str | os.PathLike)
            else None,
            data=data,
            tests=[_test_set(test, model, data, options) for test in given["test"] or ()],
            domains=_domains(data, domain) if domain else None,
            method=method,
            options=options,
            settings=settings_of(given | given["options"], study)
            | {name: value for name, value in found.items() if value},
            penalty=given["penalty"],
            matrix=given["matrix"],
            random_weights=given["random_weights"],
            description_length=words if (asked := given["description_length"]) is None else asked,
            seed=given["seed"],
        )


def _check(given: dict[str, Any], method: str, data: Labelled, model: Any) -> None:
    numeric, options = data.labels.numeric, given["options"]
    problems = {
        f"The {method} probe is for classes, and these labels are numbers. Use --method ridge, "
        "or --no-numeric.": numeric and method in ("logistic", "mean-difference"),
        "Description length is for classes. Leave it out.": numeric and given["description_length"],
        "--penalty must be above 0.": given["penalty"] is not None
        and not 0 < given["penalty"] < np.inf,
        "--seed must be from 0 to 2**63.": not 0 <= given["seed"] < 2**63,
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
    for message, found in problems.items():
        if found:
            raise InputError(message)


def _domains(data: Labelled, domain: str) -> list[str]:
    folded = group_names(data.examples, domain, "domain")
    written = dict(zip(folded[::-1], data.examples.table.columns[domain][::-1], strict=True))
    if not 2 <= len(written) <= MOST_DOMAINS:
        raise InputError(
            f"--domain needs 2 to {MOST_DOMAINS} values, and {domain!r} has {len(written):,}. "
            "To keep many small sets whole, use --group."
        )
    return [str(written[name]).strip() for name in folded]


def _test_set(test: Any, model: Any, data: Labelled, options: ReadOptions) -> TestSet:
    own = None
    if are_activations(model):
        paired = isinstance(test, tuple)
        own, test = (opened(test[0]), test[1]) if paired else (opened(test), None)
        if not are_activations(own):
            raise InputError(
                "With activations in the model's place, each --test must be saved activations "
                "too, or in Python a pair (activations, labels)."
            )
    try:
        named = options | {"text": data.examples.text}
        examples = examples_for(own or model, test, named)
        label = column(examples.table, data.label, "--label")
    except InputError as error:
        if "has no column" not in str(error):
            raise
        # A file with other headers, or none, is still clear where its columns are obvious.
        examples, label = examples_for(own or model, test, options | {"text": None}), None
        notify(f"{examples.table.source} has other columns. Its text is in {examples.text!r}.")
    has_group = data.group in examples.table.columns
    labelled = label_examples(examples, label, data.group if has_group else None, like=data.labels)
    return TestSet(labelled, own)
