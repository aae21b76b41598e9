"""All that `interrogate` was asked, read and checked as far as it can be without a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from stethos.data.columns import find_group
from stethos.data.names import fold
from stethos.data.ragged import Integers
from stethos.data.read import read_table
from stethos.data.splits import merged, numbered
from stethos.data.table import Table
from stethos.errors import InputError
from stethos.methods.graders import Grader
from stethos.notices import notify
from stethos.stats.measures import Array
from stethos.studies.interrogate import tables
from stethos.studies.interrogate.evidence import Case
from stethos.studies.interrogate.interrogator import Interrogator
from stethos.studies.interrogate.options import EXAMPLE, InterrogatorOptions
from stethos.workflows.study import settings_of


@dataclass(frozen=True)
class Request:
    interrogator: Interrogator
    table: Table
    cases: list[Case]
    gold: list[list[str]] | None
    grader: Grader
    labels: Array | None
    groups: Integers
    probe: bool
    ablate: bool
    settings: dict[str, Any]

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        options = given["options"]
        table = read_table(given["data"], encoding=options["encoding"], sheet=options["sheet"])
        found = _columns(table, given)
        gold, label = found["gold"], found["label"]
        problems = {
            "Give --gold or --label, not both.": gold and label,
            "Labels are of given answers. Name their column with --answer, or grade the model's "
            "own with --gold.": label and not found["answer"],
            "--ablate needs --gold or --label.": given["ablate"] and not (gold or label),
            "--grader needs --gold.": given["grader"] != "any" and not gold,
            "--positive needs --label.": given["positive"] and not label,
        }
        if message := next((text for text, present in problems.items() if present), None):
            raise InputError(message)
        if unnamed := [f"--{k} {v!r}" for k, v in found.items() if v and not given[k]]:
            notify(f"Columns found: {', '.join(unnamed)}.")

        method = {name: options[name] for name in InterrogatorOptions.__annotations__}
        if method["examples"] is None and table.source == EXAMPLE:
            method["examples"] = f"{EXAMPLE}-solved"
        if method["examples"] is not None:
            solved = found["question"], gold or found["answer"], given["grader"]
            method["examples"] = tables.solved_pairs(method["examples"], *solved)
        cases = _cases(table, found)
        groups = numbered(fold(case.question) for case in cases)
        if group := found["group"]:
            groups = merged(groups, numbered(map(fold, tables.texts(table, group, "group"))))
        return cls(
            table=table,
            cases=cases,
            gold=tables.gold_answers(table, gold) if gold else None,
            grader=given["grader"],
            labels=tables.yes_or_no(table, label, given["positive"]) if label else None,
            groups=groups,
            probe=given["probe"],
            ablate=given["ablate"],
            settings=settings_of(given | options, study) | {k: v for k, v in found.items() if v},
            interrogator=Interrogator(given["model"], **method),
        )


def _columns(table: Table, given: dict[str, Any]) -> dict[str, str | None]:
    roles = list(tables.USUAL_NAMES)
    found = {r: tables.found_column(table, r, given[r]) for r in roles if given[r] is not None}
    for role in roles[1:]:
        graded = found.get("gold") or found.get("label")
        unwanted = (role == "gold" and graded) or (
            role == "label" and (graded or not found["answer"])
        )
        if role not in found:
            found[role] = (
                None if unwanted else tables.found_column(table, role, None, found.values())
            )
    found["question"] = found.get("question") or tables.question_column(table, None, found.values())
    group = find_group(table, given["group"], besides=[name for name in found.values() if name])
    return {role: found[role] for role in roles} | {"group": group}


def _cases(table: Table, found: dict[str, str | None]) -> list[Case]:
    def cells(role: str) -> list[Any]:
        name = found[role]
        needed = role == "question"
        return tables.texts(table, name, role, required=needed) if name else [None] * len(table)

    return [Case(*row) for row in zip(*map(cells, ("question", "answer", "context")), strict=True)]
