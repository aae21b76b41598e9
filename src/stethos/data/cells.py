"""The last step of every reader: trimmed, distinct names over plain, checked cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from stethos.data.limits import MAX_CELL_CHARACTERS, MAX_CELLS, MAX_COLUMNS, MAX_NESTING
from stethos.data.table import Table
from stethos.data.wording import quoted
from stethos.errors import InputError


class _UnusableError(Exception):
    """What is wrong with a cell, raised where its row is not known."""


def build_table(
    source: str,
    names: Sequence[Any],
    columns: Iterable[Sequence[Any]],
    *,
    notes: Iterable[str] = (),
    positions: Sequence[int] | None = None,
    unit: str = "row",
    drop_null_keys: bool = False,
) -> Table:
    """`drop_null_keys` undoes Arrow's habit of giving every object all keys of its column."""
    check_size(0, len(names), source)
    distinct, renamed = _distinct(names, source)
    table = Table(source, {}, (*notes, *renamed), positions, unit)
    plain = {
        name: _plain_column(cells, name, table, drop_null_keys)
        for name, cells in zip(distinct, columns, strict=True)
    }
    return replace(table, columns=plain)


def check_size(rows: int, width: int, source: str) -> None:
    """Before the cells are made: a small file can stand for a vast table."""
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Give one example per row."
        )
    if rows * width > MAX_CELLS:
        raise InputError(
            f"{source} has {rows * width:,} cells, and the limit is {MAX_CELLS:,}. "
            "Keep only the rows and columns that you need."
        )


def _distinct(names: Sequence[Any], source: str) -> tuple[list[str], list[str]]:
    taken: dict[str, None] = {}
    notes = []
    for position, given in enumerate(names, 1):
        name = trimmed = " ".join(str(given).split()) or str(position)
        while name in taken:
            name = f"{name} ({position})"
        if name != trimmed:
            notes.append(f"{source} repeats the column {quoted(trimmed)}: renamed {quoted(name)}.")
        taken[name] = None
    return list(taken), notes


def _plain_column(cells: Sequence[Any], name: str, table: Table, drop_nulls: bool) -> list[Any]:
    kinds = set(map(type, cells))
    if kinds <= {int, bool} or (kinds == {str} and _all_short_ascii(cells)):
        return list(cells)
    plain: list[Any] = []
    try:
        for cell in cells:
            plain.append(_plain(cell, 0, drop_nulls))
    except _UnusableError as problem:
        raise InputError(f"Column {quoted(name)} in {table.where(len(plain))} {problem}") from None
    return plain


def _all_short_ascii(texts: Sequence[str]) -> bool:
    return all(map(str.isascii, texts)) and max(map(len, texts)) <= MAX_CELL_CHARACTERS


def _plain(cell: Any, depth: int, drop_nulls: bool) -> Any:
    """The cell as JSON could hold it."""
    if isinstance(cell, str):
        return _checked_text(cell)
    if cell is None or type(cell) in (int, bool):
        return cell
    if isinstance(cell, float | Decimal):
        return float(cell) if cell == cell else None
    if depth >= MAX_NESTING:
        raise _UnusableError(f"is nested over {MAX_NESTING} levels deep. Flatten it.")
    if isinstance(cell, list | tuple):
        return [_plain(item, depth + 1, drop_nulls) for item in cell]
    if isinstance(cell, Mapping):
        return {
            key: _plain(item, depth + 1, drop_nulls)
            for key, item in cell.items()
            if not (drop_nulls and item is None)
        }
    if hasattr(cell, "tolist"):
        return _plain(cell.tolist(), depth + 1, drop_nulls)
    if isinstance(cell, bytes):
        return _checked_text(cell.decode(errors="backslashreplace"))
    return str(cell)


def _checked_text(text: str) -> str:
    if len(text) > MAX_CELL_CHARACTERS:
        raise _UnusableError(f"is over {MAX_CELL_CHARACTERS:,} characters long. Shorten it.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:  # no tokenizer accepts a lone surrogate
            half = ascii(text[error.start])
            raise _UnusableError(f"holds half of a character, {half}. Remove it.") from None
    return str.__str__(text)  # an exact str, also for numpy's strings and enum members
