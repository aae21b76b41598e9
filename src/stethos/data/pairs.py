"""A table with a pair of texts in each row, as a table with a labelled text in each."""

from dataclasses import dataclass, replace

from stethos.data.columns import column, find_group, find_text
from stethos.data.table import Table
from stethos.errors import InputError


@dataclass(frozen=True)
class Unpaired:
    """Its classes are the names of the two columns, and the first is the positive one."""

    table: Table
    text: str
    label: str
    group: str  # keeps each pair together


def unpaired(table: Table, text: str | None, contrast: str, group: str | None) -> Unpaired:
    second = column(table, contrast, "--contrast")
    others = {name: cells for name, cells in table.columns.items() if name != second}
    first = find_text(table if text or not others else replace(table, columns=others), text)
    if first == second:
        raise InputError(f"--text and --contrast are both {first!r}. Name two columns.")
    label, rows = f"{first} against {second}", range(len(table))
    doubled = table.take(row for row in rows for _ in range(2))
    pairs = zip(table.columns[first], table.columns[second], strict=True)
    added = {first: [cell for pair in pairs for cell in pair], label: [first, second] * len(table)}
    if not (group := find_group(table, group, besides={first, second})):
        added[group := f"{first} and {second}"] = [
            f"{table.source} {k // 2}" for k in range(len(doubled))
        ]
    return Unpaired(replace(doubled, columns=doubled.columns | added), first, label, group)
