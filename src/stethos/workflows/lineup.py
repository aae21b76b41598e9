"""Several models, or their activations, and the one set of examples that they are compared on."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from stethos.data.columns import find_group
from stethos.data.table import Table
from stethos.errors import InputError
from stethos.workflows.examples import Examples, examples_for
from stethos.workflows.options import ReadOptions, with_defaults
from stethos.workflows.sources import are_activations, opened


@dataclass(frozen=True)
class Lineup:
    sources: list[Any]  # a source that was given twice is one object
    names: list[str | None]  # of those that were given by name or path
    examples: Examples
    options: ReadOptions  # for the models: as given, or else as activations among them were read
    group: str | None

    @classmethod
    def of(
        cls,
        given: Sequence[Any],
        data: Any,
        options: ReadOptions,
        group: str | None,
        besides: Collection[str | None] = (),
    ) -> Self:
        names = [os.fspath(m) if isinstance(m, str | os.PathLike) else None for m in given]
        once: dict[Any, Any] = {}
        sources = [
            once.setdefault(name or id(model), opened(model))
            for name, model in zip(names, given, strict=True)
        ]
        arrays = list(filter(are_activations, sources))
        captured = [source for source in arrays if source.origin]
        models = [source for source in sources if not are_activations(source)]
        _check_same_rows([source.origin for source in captured])
        if data is None and not captured and not models:
            examples = Examples(Table("<arrays>", {"row": list(range(len(arrays[0])))}))
        else:
            first = (captured or models or arrays)[0]
            examples = examples_for(first, data, options, besides=[*besides, group])
        if captured:
            defaults: dict[str, Any] = dict(with_defaults())
            saved = captured[0].origin.settings.items()
            unset = {k: v for k, v in saved if k != "layers" and options.get(k) == defaults[k]}
            options = with_defaults(**{**options, **unset}) if models else options
        group = find_group(examples.table, group, besides={*examples.used, *filter(None, besides)})
        return cls(sources, names, examples, options, group)


def _check_same_rows(origins: Sequence[Any]) -> None:
    """Rows are paired by their place, so each capture must be of the same texts or table."""

    def texts(origin: Any) -> Any:
        return origin.table.columns.get(origin.settings.get("text"))

    for origin in origins[1:]:
        first = origins[0]
        differ = texts(first) and texts(origin) and texts(first) != texts(origin)
        if differ and first.table.digest() != origin.table.digest():
            raise InputError(
                f"The activations of {first.model} and {origin.model} are of different texts. "
                "Capture both from the same rows, in the same order."
            )
