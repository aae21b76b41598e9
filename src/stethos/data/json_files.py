"""JSON and JSON Lines, told apart by their content."""

import json
import re
from collections.abc import Iterator
from typing import Any

from stethos.data.cells import build_table
from stethos.data.limits import MAX_NESTING
from stethos.data.objects import table_from_columns, table_from_records
from stethos.data.table import Table, place
from stethos.data.wording import listed, quoted
from stethos.errors import InputError, first_line

_CONTENT = re.compile(r"[^\s\ufeff]")  # joined files keep each one's byte-order mark


def read_json(text: str, source: str, *, lines: bool = False) -> Table:
    """With `lines`, a lone object is one row. Otherwise it holds the table."""
    documents, starts = [], []
    for start, document in _documents(text, source):
        starts.append(start)
        documents.append(document)
    if len(documents) == 1 and isinstance(documents[0], list):
        return table_from_records(documents[0], source)
    if len(documents) == 1 and isinstance(documents[0], dict) and not lines:
        return _unwrap(documents[0], source)
    return table_from_records(documents, source, positions=starts)


def _documents(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, after the line on which it starts."""
    decoder = json.JSONDecoder(strict=False)
    line, counted_to, end = 1, 0, 0
    while content := _CONTENT.search(text, end):
        start = content.start()
        line += text.count("\n", counted_to, start)
        counted_to = start
        try:
            document, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise InputError(
                f"The JSON from {place(line, source, 'line')} is nested over {MAX_NESTING} levels "
                "deep. Flatten it."
            ) from None
        except ValueError as error:
            raise InputError(
                f"The JSON from {place(line, source, 'line')} is not valid "
                f"({first_line(error)}). Mend it there."
            ) from None
        yield line, document


def _unwrap(document: dict[str, Any], source: str) -> Table:
    parts = list(document.values())
    lists = [name for name, part in document.items() if isinstance(part, list)]
    if _is_split_frame(document):
        return build_table(source, document["columns"], zip(*document["data"], strict=True))
    if len(lists) == len(parts) > 1 and not all(map(_are_records, parts)):
        return table_from_columns(document, source)
    if parts and all(isinstance(part, dict) for part in parts):
        keys = parts[0].keys()
        if all(map(str.isdigit, keys)) and all(part.keys() == keys for part in parts):
            columns = ([part[key] for key in keys] for part in parts)  # as pandas writes by default
            return build_table(source, list(document), columns)
        return table_from_records(parts, source)  # records under their ids
    tables = [name for name in lists if _are_records(document[name]) and name != "messages"]
    if len(tables) > 1:
        raise InputError(f"{source} holds the tables {listed(tables)}. Save one to its own file.")
    if tables:
        note = f"Read the rows under {quoted(tables[0])} in {source}."
        return table_from_records(document[tables[0]], source, notes=[note])
    if len(lists) == len(parts):
        return table_from_columns(document, source)
    return table_from_records([document], source)


def _are_records(part: list[Any]) -> bool:
    return bool(part) and isinstance(part[0], dict)


def _is_split_frame(document: dict[str, Any]) -> bool:
    """Whether it is {"columns": [names], "data": [rows]}."""
    names, rows = document.get("columns"), document.get("data")
    return (
        isinstance(names, list)
        and isinstance(rows, list)
        and bool(rows)
        and all(isinstance(row, list) and len(row) == len(names) for row in rows)
    )
