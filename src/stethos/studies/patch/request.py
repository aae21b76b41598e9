"""All that `patch` was asked, checked as far as it can be without the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from stethos.data import splits
from stethos.data.columns import column, find_group
from stethos.data.prompts import Prompts
from stethos.data.ragged import Integers
from stethos.errors import InputError
from stethos.workflows.interventions import Asked, Continuations, prompts_of
from stethos.workflows.labelled import row_groups


@dataclass(frozen=True)
class Request:
    asked: Asked
    clean: Prompts
    corrupt: Prompts
    continuations: Continuations
    groups: Integers

    @classmethod
    def checked(cls, study: Callable[..., Any], given: dict[str, Any]) -> Self:
        roles = {name: given[name] or name for name in ("corrupt", "correct", "wrong")}
        asked = Asked.of(study, given, [*roles.values(), given["group"]])
        examples, table = asked.examples, asked.examples.table
        name = column(table, roles["corrupt"], "--corrupt")
        clean, corrupt = asked.prompts, prompts_of(table, **asked.options | {"text": name})
        continuations = Continuations.of(examples, {k: given[k] for k in ("correct", "wrong")})
        if not continuations:
            raise InputError(
                "patch needs two columns of continuations. Give --correct and --wrong."
            )
        group = find_group(table, given["group"], besides={examples.text or "", name})
        # A pair and its mirror image are one piece of evidence.
        pairs = map(frozenset, zip(clean.texts, corrupt.texts, strict=True))
        groups = splits.merged(row_groups(examples, group), splits.numbered(pairs))
        asked.found(corrupt=name, group=group, **continuations.columns)
        return cls(asked, clean, corrupt, continuations, groups)
