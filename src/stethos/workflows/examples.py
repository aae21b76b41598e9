"""From a user's table and options to what the model is given. No model is needed yet."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stethos.data import names
from stethos.data.chats import Chat, is_chat
from stethos.data.columns import column, find_text, values
from stethos.data.prompts import Prompts, Span, join_words, parse_span
from stethos.data.read import read_table
from stethos.data.table import Table, is_blank
from stethos.data.templates import fill
from stethos.errors import InputError
from stethos.workflows.options import ReadOptions
from stethos.workflows.sources import are_activations


@dataclass(frozen=True)
class Examples:
    table: Table
    prompts: Prompts | None = None  # none beside an array that came without texts
    text: str | None = None  # the column
    used: frozenset[str] = frozenset()  # all the columns that went into the prompts
    inputs: Any = field(default=None, repr=False)  # for a network that takes a tensor

    def as_texts(self) -> "Examples":
        """Whole texts are read, even where they came as lists of words."""
        return replace(self, prompts=self.prompts and replace(self.prompts, words=None))

    def required_prompts(self) -> Prompts:
        if self.prompts is None:
            raise InputError(f"{self.table.source} has no texts. Name their column with --text.")
        return self.prompts

    def shown(self, row: int) -> str:
        """A row for a reader."""
        return self.prompts.texts[row] if self.prompts else self.table.where(row)

    def word(self, row: int, index: int) -> str:
        start, stop = self.prompts.words[row][index]  # type: ignore[union-attr, index]
        return self.prompts.texts[row][start:stop]  # type: ignore[union-attr]


def examples_for(
    model: Any, data: Any, options: ReadOptions, *, besides: Collection[str | None] = ()
) -> Examples:
    """`besides` are columns with another role. Activations bring their table and their options."""
    origin = model.origin if are_activations(model) else None
    if data is None and origin is None:
        raise InputError("The data is missing. Give a file after the model, or example:cities.")
    data, inputs = _without_inputs(data, options["text"])
    table = origin.table if origin and data is None else read_data(data, options)
    if inputs is not None:
        return Examples(table, inputs=inputs)
    if not are_activations(model):
        return _with_prompts(table, options, besides)
    expected = len(origin.table if origin else model)
    if len(table) != expected:
        raise InputError(
            f"The activations are of {expected:,} rows, and {table.source} has {len(table):,}. "
            "Give a row for each, in the same order."
        )
    if origin and origin.tokens is not None:
        known = _with_prompts(origin.table, options | origin.settings, ())
        _check_same_texts(table, known)
        return replace(known, table=replace(table, columns=origin.table.columns | table.columns))
    # Any column of names could pass for text, so beside an array it must be called so.
    if options["text"] or any(names.slug(n) in tier for n in table.columns for tier in names.TEXT):
        return _with_prompts(table, options, besides)
    return Examples(table)


def read_data(data: Any, options: ReadOptions) -> Table:
    return read_table(data, encoding=options["encoding"], sheet=options["sheet"])


def _without_inputs(data: Any, name: str | None) -> tuple[Any, Any]:
    """Take out the column that is a tensor with more than a number for each row."""
    columns = data if isinstance(data, dict) else {"input": data}
    tensors = [
        key
        for key, cells in columns.items()
        if getattr(cells, "ndim", 0) >= 2 and hasattr(cells, "dtype") and name in (None, key)
    ]
    if not tensors or getattr(columns[tensors[0]].dtype, "kind", "f") not in "biuf":
        return data, None
    if len(tensors) > 1:
        raise InputError(f"Several columns are tensors: {tensors}. Name the input with `text`.")
    inputs = columns[tensors[0]]
    return columns | {tensors[0]: list(range(len(inputs)))}, inputs


def _check_same_texts(table: Table, known: Examples) -> None:
    name = known.text or ""
    for row, (given, read) in enumerate(
        zip(table.columns.get(name, ()), known.table.columns[name], strict=False)
    ):
        if given != read:
            raise InputError(
                f"The text of {table.where(row)} is not the one that was captured. "
                "Give the rows in the same order, or capture them again."
            )


def _with_prompts(table: Table, options: ReadOptions, besides: Collection[str | None]) -> Examples:
    taken = {names.fold(name) for name in besides if name}
    others = {n: cells for n, cells in table.columns.items() if names.fold(n) not in taken}
    narrowed = table if options["text"] or not others else replace(table, columns=others)
    text = find_text(narrowed, options["text"])
    cells, used = values(table, text), {text}
    if (empty := next((row for row, cell in enumerate(cells) if _is_empty(cell)), -1)) >= 0:
        raise InputError(
            f"The text of {table.where(empty)} is empty. Fill it in or remove the row."
        )

    def per_row(given: Any) -> list[Any]:
        """A column's cells, or else the value itself for every row."""
        if not _is_column(table, given):
            return [given] * len(table)
        used.add(name := column(table, given, ""))
        return values(table, name)

    spans = _spans(table, options["span"], per_row)
    chatty = any(map(is_chat, cells))
    words = None
    if not chatty:
        spaces = table.columns.get("space_after") or [None] * len(table)
        if any(isinstance(cell, list) for cell in cells):
            listed = [cell if isinstance(cell, list) else [cell] for cell in cells]
            joined = [join_words([*map(str, c)], s) for c, s in zip(listed, spaces, strict=True)]
            cells, words = [part[0] for part in joined], [part[1] for part in joined]
        cells = [str(cell) for cell in cells]
    if template := options["template"]:
        if chatty:
            raise InputError("--template frames plain texts, and these are chats. Leave it out.")
        cells, shifts, filled = fill(template, table, cells, "--template")
        used |= filled
        words = words and [
            [_moved(w, by) for w in ws] for ws, by in zip(words, shifts, strict=True)
        ]
        spans = spans and [_moved(span, by) for span, by in zip(spans, shifts, strict=True)]
    prompts = Prompts(cells, table.where, spans=spans, framed=bool(template))
    if chatty or options["chat"] or options["system"] or options["tools"]:
        systems = [None if is_blank(cell) else str(cell) for cell in per_row(options["system"])]
        rows = enumerate(zip(cells, systems, per_row(_tools(table, options["tools"])), strict=True))
        chats = [Chat.of(cell, table.where(row), *more) for row, (cell, *more) in rows]
        texts = list(map(str, chats))
        prompts = replace(prompts, texts=texts, chats=chats, turn=options["turn"], framed=True)
    elif options["turn"]:
        raise InputError("--turn is for chats. Give a column of messages, or add --chat.")
    elif not spans:
        prompts = replace(prompts, words=words)
    return Examples(table, prompts, text, frozenset(used))


def _is_empty(cell: Any) -> bool:
    return is_blank(cell) or cell == []


def _is_column(table: Table, given: Any) -> bool:
    return isinstance(given, str) and names.fold(given) in map(names.fold, table.columns)


def _moved(span: Any, by: int) -> Any:
    return span if isinstance(span, str) else (span[0] + by, span[1] + by)


def _spans(table: Table, given: Any, per_row: Any) -> list[Span] | None:
    if given is None:
        return None
    pair = given.split(",") if isinstance(given, str) else ()
    if len(pair) == 2 and all(_is_column(table, name) for name in pair):
        cells = list(zip(*map(per_row, pair), strict=True))
    elif isinstance(given, list) and len(given) == len(table) and not isinstance(given[0], int):
        cells = given
    else:
        cells = per_row(given)
    return [parse_span(cell, table.where(row)) for row, cell in enumerate(cells)]


def _tools(table: Table, given: Any) -> Any:
    is_file = isinstance(given, str | os.PathLike) and os.path.isfile(given)  # noqa: PTH113
    if is_file and not _is_column(table, given):
        return Path(given).read_text(encoding="utf-8-sig", errors="replace")
    return given
