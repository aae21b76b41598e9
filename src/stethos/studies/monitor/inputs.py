"""Rows, framed exactly as those that a monitor was fitted on. No model is needed yet."""

import json
import os
from collections import UserString
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stethos.data import names
from stethos.data.columns import find_text, values
from stethos.data.table import Table, is_blank
from stethos.data.wording import quoted
from stethos.errors import InputError
from stethos.studies.monitor.spec import Form, Framing, Reading
from stethos.workflows.examples import Examples, examples_for
from stethos.workflows.options import ReadOptions, with_defaults

_FORMS = {
    "text": "plain texts",
    "prompt": "chats that await a reply",
    "dialogue": "chats that end with the assistant's reply",
    "chat": "chats",
}


def reading_of(examples: Examples, options: ReadOptions, pool: str, window: int | None) -> Reading:
    text, form = str(examples.text), _form(examples)
    given = {name: value for name, value in options.items() if name in Framing.model_fields}
    given |= {"text": text, "pool": pool, "chat": form != "text"}
    return Reading(
        framing=Framing.model_validate(given | {"tools": _written(options["tools"], examples)}),
        columns=sorted(examples.used - {text}),
        form=form,
        lists=isinstance(values(examples.table, text)[0], list),
        window=window,
    )


def options_of(reading: Reading, **changes: Any) -> ReadOptions:
    return with_defaults(**reading.framing.model_dump() | changes)


def framed(reading: Reading, table: Table, **changes: Any) -> Examples:
    """The table's rows as the model is to be given them. `changes` replace saved options."""
    text = changes.pop("text", None) or present(table, reading.framing.text)
    text = find_text(table, text)
    if missing := [name for name in reading.columns if not present(table, name)]:
        raise InputError(
            f"The monitor's prompt takes from the column {quoted(missing[0])}, which "
            f"{table.source} lacks. Add it."
        )
    # Any other column could be mistaken for a system prompt or a span that has its name.
    used = [text, *(present(table, name) for name in reading.columns), "space_after"]
    columns = {name: cells for name, cells in table.columns.items() if name in used}
    if not reading.lists:
        columns[text] = _as_written(columns[text])
    options = options_of(reading, text=text, **changes)
    examples = examples_for(None, replace(table, columns=columns), options).as_texts()
    return replace(examples, table=table)


def check_form(reading: Reading, examples: Examples) -> None:
    form = _form(examples)
    if form != reading.form and (reading.form != "chat" or form == "text"):
        raise InputError(
            f"The monitor was fitted on {_FORMS[reading.form]}, and not every row of "
            f"{examples.table.source} is one. Give those, or fit a monitor on these."
        )


def table_of(reading: Reading, inputs: Any, source: str = "<inputs>") -> Table:
    """From one text, or a list in which each is a text, a list of messages or a row's dict."""
    inputs = [inputs] if isinstance(inputs, str) else inputs
    if not isinstance(inputs, Sequence) or not inputs:
        raise InputError("Give a text, or a list of texts, chats or rows.")
    text = reading.framing.text
    rows = [item if isinstance(item, dict) else {text: item} for item in inputs]
    columns = {text: [row.get(text, row.get("text")) for row in rows]}
    columns |= {n: [r.get(n) for r in rows] for n in reading.columns if all(n in r for r in rows)}
    table = Table(source, columns, unit="input")
    for row, cell in enumerate(columns[text]):
        if not isinstance(cell, str | list):
            raise InputError(
                f"There is no text in {table.where(row)}. Give a text, a list of messages, or a "
                f"row with {quoted(text)}."
            )
    return replace(table, columns=columns | {text: _as_written(columns[text])})


def _as_written(cells: list[Any]) -> list[Any]:
    """A text that looks like a list of messages would be parsed as one, unless it is no `str`."""
    if not all(isinstance(cell, str) and not is_blank(cell) for cell in cells):
        return cells
    return list(map(UserString, cells))


def present(table: Table, name: str) -> str | None:
    matches = [other for other in table.columns if names.fold(other) == names.fold(name)]
    return name if name in matches else next(iter(matches), None)


def _form(examples: Examples) -> Form:
    prompts = examples.prompts
    if prompts is None or not prompts.chats:
        return "text"
    replied = {chat.messages[-1]["role"] == "assistant" for chat in prompts.chats}
    if prompts.turn == "prompt" or replied == {False}:
        return "prompt"
    return "dialogue" if replied == {True} else "chat"


def _written(tools: Any, examples: Examples) -> str | None:
    """A column's name, or the definitions themselves: a file may not travel with the monitor."""
    if not isinstance(tools, str | os.PathLike):
        return json.dumps(tools) if tools else None
    if present(examples.table, str(tools)) or not os.path.isfile(tools):  # noqa: PTH113
        return str(tools)
    return Path(tools).read_text(encoding="utf-8-sig", errors="replace")
