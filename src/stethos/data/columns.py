"""Which column is which: by the user's word, else by name, else by content."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from stethos.data import names
from stethos.data.numbers import is_number
from stethos.data.table import Table, is_blank
from stethos.data.wording import listed, quoted
from stethos.errors import InputError

_SAMPLE_ROWS = 500
_FEWEST_LIKELY_GROUPS = 10
# An item of a list, and the bare space that numpy prints where Python has a comma.
_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\]}\d])(\s+(?=['"\[{\d-]))?""")


def column(table: Table, name: str, option: str) -> str:
    """The column that the user means by `name`, which they gave with `option`."""
    name = str(name)
    if name in table.columns:
        return name
    matches = [other for other in table.columns if names.fold(other) == names.fold(name)]
    if len(matches) == 1:
        return matches[0]
    raise InputError(
        f"{table.source} has no column {quoted(name)}. "
        f"Set {option} to one of {listed(matches or table.columns)}."
    )


def find_text(table: Table, name: str | None) -> str:
    if name is not None:
        return column(table, name, "--text")
    samples = {other: _sample(table, other) for other in table.columns}
    possible = [other for other, cells in samples.items() if any(map(_can_be_text, cells))]
    unused = [other for other, cells in samples.items() if not cells]
    candidates = (
        _named(possible, names.TEXT)
        or _named(table.columns, names.TEXT[:2])  # such as sums, which have no letters
        or _named(unused, names.TEXT[:1])  # so that the error is about its empty cells
        or [other for other in possible if _is_running_text(samples[other])]
        or [other for other in possible if not _repeats(list(map(str, samples[other])))]
        or possible
    )
    return _only(candidates, table, "text", "--text")


def find_label(table: Table, name: str | None, *, besides: Collection[str] = ()) -> str:
    if name is not None:
        return column(table, name, "--label")
    used = set(map(names.fold, besides))  # some are as the user typed them
    others = [other for other in table.columns if names.fold(other) not in used]
    if named := _named(others, names.LABEL):
        return _only(named, table, "labels", "--label")
    taken = names.ROW_NUMBER.union(*names.GROUP)
    samples = {other: _sample(table, other) for other in others if names.slug(other) not in taken}
    possible = [other for other, cells in samples.items() if _can_be_labels(cells)]
    candidates = [other for other in possible if _repeats(samples[other])] or possible
    return _only(candidates, table, "labels", "--label")


def find_group(table: Table, name: str | None, *, besides: Collection[str] = ()) -> str | None:
    """The column whose equal values must stay on one side of a split, if there is one."""
    if name is not None:
        return None if names.fold(str(name)) == "none" else column(table, name, "--group")
    others = [other for other in table.columns if other not in besides]
    likely = (_named(others, [tier]) for tier in names.LIKELY_GROUP)
    candidates = (
        _named(others, names.GROUP)
        or [other for tier in likely for other in tier if _has_many_groups(table.columns[other])][
            :1
        ]
    )
    return _only(candidates, table, "groups", "--group") if candidates else None


def values(table: Table, column: str) -> list[Any]:
    """The column's cells. Where every one is a list written out as text, the lists."""
    return _with_lists(table.columns[column])


def _only(candidates: Sequence[str], table: Table, role: str, option: str) -> str:
    if len(candidates) == 1:
        return candidates[0]
    if len(table.columns) == 1:
        raise InputError(
            f"{table.source} has only the column {listed(table.columns)}. "
            f"Add one for the {role}, and name it with {option}."
        )
    raise InputError(
        f"Cannot tell which column of {table.source} holds the {role}. "
        f"Set {option} to one of {listed(candidates or table.columns)}."
    )


def _named(columns: Iterable[str], tiers: Sequence[frozenset[str]]) -> list[str]:
    slugs = {name: names.slug(name) for name in columns}
    matches = ([name for name, slug in slugs.items() if slug in tier] for tier in tiers)
    return next(filter(None, matches), [])


def _sample(table: Table, name: str) -> list[Any]:
    """Filled cells from all over the column, since files are often sorted by label."""
    cells = table.columns[name]
    if len(cells) > _SAMPLE_ROWS:
        # Steps of the golden ratio do not fall in with labels that alternate.
        rows = {int(step * 0.6180339887 % 1 * len(cells)) for step in range(_SAMPLE_ROWS)}
        cells = [cells[row] for row in sorted(rows)]
    return _with_lists([cell for cell in cells if not is_blank(cell)])


def _can_be_text(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(map(_can_be_text, cell))
    if isinstance(cell, dict):
        return "role" in cell or "from" in cell
    return isinstance(cell, str) and any(map(str.isalpha, cell)) and not is_number(cell.lower())


def _is_running_text(cells: Sequence[Any]) -> bool:
    """Chats, token lists or sentences, as against names, ids and tags."""
    if all(isinstance(cell, list) for cell in cells):
        return not _repeats(cells, share=0.1)
    words = sum(len(str(cell).split()) for cell in cells)
    return words >= 3 * len(cells) and not _repeats(cells, share=0.1)


def _can_be_labels(cells: Sequence[Any]) -> bool:
    items = _items(cells)
    if any(isinstance(item, dict | list) for item in items) or len(set(items)) < 2:
        return False
    texts = [str(item).strip() for item in items]
    if all(map(str.isdecimal, texts)) and len(set(texts)) == len(texts) > 2:
        return texts != sorted(texts, key=lambda text: (len(text), text))  # else a row number
    return _repeats(items) or 2 * sum(map(_can_be_text, items)) < len(items)


def _repeats(cells: Sequence[Any], share: float = 0.5) -> bool:
    """Whether the distinct values are at most this share of all."""
    items = _items(cells)
    return len(set(map(str, items))) <= share * len(items)


def _items(cells: Sequence[Any]) -> list[Any]:
    return [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]


def _has_many_groups(cells: Sequence[Any]) -> bool:
    groups = len(set(map(str, cells)))
    return _FEWEST_LIKELY_GROUPS <= groups < len(cells) and not any(map(is_blank, cells))


def _with_lists(cells: list[Any]) -> list[Any]:
    parsed: list[Any] = []
    with warnings.catch_warnings(action="ignore"):  # Python warns of odd escapes in a literal
        for cell in cells:
            if is_blank(cell):
                parsed.append(None)
            elif (items := _parse_list(cell)) is not None:
                parsed.append(items)
            else:
                return cells
    return parsed if any(parsed) else cells


def _parse_list(cell: Any) -> list[Any] | None:
    if not isinstance(cell, str) or not cell.lstrip().startswith("["):
        return None
    for parse in (json.loads, _parse_python):
        try:
            parsed = parse(cell.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        # numpy leaves out the middle of a long array.
        return parsed if isinstance(parsed, list) and ... not in parsed else None
    return None


def _parse_python(text: str) -> Any:
    # Without the commas, Python would join ['a' 'b'] into one word.
    return ast.literal_eval(_ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), text))
