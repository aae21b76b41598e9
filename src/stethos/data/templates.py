"""Templates such as "Review: {text}", filled from a table's columns."""

import re

from stethos.data.columns import column
from stethos.data.table import Table
from stethos.errors import InputError

# Not str.format, so that JSON in a template stays text and a field cannot reach attributes.
_FIELD = re.compile(r"\{\{|\}\}|\{([\w .-]*)\}")


def fill(
    template: str, table: Table, texts: list[str], option: str
) -> tuple[list[str], list[int], set[str]]:
    """Each row's filled template, where its text starts in that, and the other columns used.

    `{text}` or `{}` is the row's text, `{name}` is a column, and `{{` is a brace.
    """
    parts: list[str | list[str]] = []
    used, end = set(), 0
    for field in _FIELD.finditer(template):
        parts.append(template[end : field.start()])
        end = field.end()
        if field[1] is None:
            parts.append(field[0][0])
        elif field[1].strip() in ("", "text"):
            parts.append(texts)
        else:
            used.add(name := column(table, field[1], option))
            parts.append([_cell(table, name, row) for row in range(len(table))])
    parts.append(template[end:])
    if all(isinstance(part, str) for part in parts):
        raise InputError(f"{option} has no place for the row. Put {{text}} or {{column}} in it.")
    before = next((index for index, part in enumerate(parts) if part is texts), 0)
    rows = [[p if isinstance(p, str) else p[row] for p in parts] for row in range(len(texts))]
    return ["".join(row) for row in rows], [sum(map(len, row[:before])) for row in rows], used


def _cell(table: Table, name: str, row: int) -> str:
    if (cell := table.columns[name][row]) is None:
        raise InputError(f"The column {name!r} is empty in {table.where(row)}. Fill it in.")
    return str(cell)
