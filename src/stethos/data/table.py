"""The one shape that all data takes, whatever it was read from."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import xxhash


@dataclass(frozen=True)
class Table:
    source: str
    """The path as given, `example:NAME`, or a name in angle brackets for data in memory."""
    columns: dict[str, list[Any]] = field(repr=False)
    notes: tuple[str, ...] = ()
    """What the reader skipped or assumed, for the user to see."""
    positions: Sequence[int] | None = field(default=None, repr=False)
    """Each row's number in the source. Without it, rows count from 1."""
    unit: str = "row"
    """What `positions` counts."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def where(self, row: int) -> str:
        """A row's place, as the user finds it in their file: "row 12 of reviews.csv"."""
        return place(self._position(row), self.source, self.unit)

    def take(self, rows: Iterable[int]) -> "Table":
        """These rows, each still knowing its place in the source."""
        chosen = [int(row) for row in rows]
        return replace(
            self,
            columns={name: [cells[row] for row in chosen] for name, cells in self.columns.items()},
            positions=[self._position(row) for row in chosen],
        )

    def digest(self) -> str:
        """A hash of the names and cells, which does not depend on how the file was saved."""
        content = xxhash.xxh3_128()
        for column in self.columns.items():
            content.update(json.dumps(column, default=str).encode())
        return content.hexdigest()

    def _position(self, row: int) -> int:
        return int(row) + 1 if self.positions is None else self.positions[row]


def place(position: int, source: str, unit: str = "row") -> str:
    return f"{unit} {position} of {PurePath(source).name}"


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell)
