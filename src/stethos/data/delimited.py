"""CSV, TSV and plain text: choose the separator, and split lines without losing any."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from stethos.data.grid import sample_rows, table_from_grid
from stethos.data.header import SAMPLE_ROWS, Row, find_header
from stethos.data.names import is_known
from stethos.data.table import Table, place
from stethos.data.wording import counted

_SEPARATORS = "\t;|,"  # the rarer in prose, the earlier: the first wins a tie
_NO_SEPARATOR = "\ud800"  # cannot occur in decoded text


@dataclass(frozen=True)
class _Split:
    rows: list[Row]
    starts: list[int]
    """The line on which each row starts."""
    strays: list[int]
    """Lines whose quotes do not follow the rules of CSV."""

    def spans(self, lines: int) -> list[tuple[Row, int, int]]:
        """Each row, with its first line and the line after its last."""
        return list(zip(self.rows, self.starts, [*self.starts[1:], lines + 1], strict=True))


def read_delimited(text: str, source: str, *, plain_text: bool = False) -> Table:
    """In `plain_text` with no separator, each line is a text and its quotes are part of it."""
    # Files that were joined keep each one's byte-order mark.
    lines = io.StringIO(text.replace("\n\ufeff", "\n"), newline="").readlines()
    declared = re.match(r'"?sep=(.)"?\s*$', lines[0]) if lines else None  # Excel's hint
    if declared:
        lines[0] = "\n"
    with _long_cells():
        sample = [line for line in lines[: 10 * SAMPLE_ROWS] if line.strip()]
        separator = declared[1] if declared else _choose_separator(sample)
        padded = _is_padded(sample, separator)
        quoting = csv.QUOTE_NONE if plain_text and separator == _NO_SEPARATOR else csv.QUOTE_MINIMAL
        split = _split(lines, delimiter=separator, skipinitialspace=padded, quoting=quoting)
    # A spreadsheet's row numbers and an editor's line numbers part at the first cell of two lines.
    unit = "row" if len(split.rows) == len(lines) else "line"
    notes = []
    if unit == "line":  # said aloud, since two stray quotes can look the same
        long = [start for _, start, end in split.spans(len(lines)) if end - start > 1]
        notes.append(
            f"Read quoted text as spanning lines in {counted(len(long), 'row')}, "
            f"first at {place(long[0], source, unit)}."
        )
    if padded:
        notes.append(f"Left out the spaces after each separator in {source}, as in its header.")
    if split.strays:
        notes.append(
            f"Kept stray quotes as part of the text in {counted(len(split.strays), unit)}, "
            f"first in {place(split.strays[0], source, unit)}."
        )
    return table_from_grid(split.rows, split.starts, source, notes=notes, unit=unit)


@contextmanager
def _long_cells() -> Iterator[None]:
    """Lift the csv module's limit, which is global, while we read. Ours names the row."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _choose_separator(lines: Sequence[str]) -> str:
    fits = {separator: _fit(lines, separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] else _NO_SEPARATOR


def _fit(lines: Sequence[str], separator: str) -> float:
    """How well the separator explains these lines: 0 is not at all."""
    if not any(separator in line for line in lines):
        return 0
    rows = _sample_rows(lines, separator)
    widths = Counter(map(len, rows))
    if max(widths, default=0) < 2:
        return 0
    header = find_header(rows)
    if header is not None and any(map(is_known, rows[header])) and len(rows[header]) > 1:
        regular = widths[len(rows[header])] / (len(rows) - header)
        if not _is_prose(rows[header:], separator) or _are_single_words(rows[header]):
            return 1 + regular
    if len(rows[0]) == 1 and is_known(rows[0][0]):
        return 0  # one column, under its name
    table = [row for row in rows if len(row) > 1]
    regular = max(count for width, count in widths.items() if width > 1) / len(rows)
    if 2 * len(table) <= len(rows) or _is_prose(table, separator):
        return 0
    return regular


def _are_single_words(row: Row) -> bool:
    return all(len(cell.split()) <= 1 for cell in row)


def _is_prose(rows: Sequence[Row], separator: str) -> bool:
    """Whether the separator is mere punctuation: a space follows it, and no label ends the line."""
    if separator in "\t|":
        return False
    ends = [row[-1] for row in rows if len(row) > 1]
    spaced = sum(end.startswith(" ") for end in ends)
    labelled = sum(len(end.split()) == 1 and end.rstrip()[-1].isalnum() for end in ends)
    return 2 * spaced > len(ends) and labelled < 0.9 * len(ends)


def _sample_rows(lines: Sequence[str], separator: str) -> list[Row]:
    return sample_rows(_split(lines, delimiter=separator).rows)


def _is_padded(lines: Sequence[str], separator: str) -> bool:
    """Whether a space follows each separator even in the header, and so belongs to no text."""
    rows = _sample_rows(lines, separator)
    header = find_header(rows)
    names = [] if header is None else rows[header][1:]
    return bool(names) and all(name.startswith(" ") for name in names)


def _split(lines: Sequence[str], **dialect: Any) -> _Split:
    """Rows by the rules of CSV, and a line that breaks them by itself."""
    split = _split_around(lines, set(), dialect)
    runaways = _runaway_quotes(split, lines, dialect["delimiter"])
    if runaways:
        split = _split_around(lines, runaways, dialect)
    if split.strays and _never_quotes(split, lines, dialect["delimiter"]):
        return replace(split, rows=[_bare_cells(line, dialect["delimiter"]) for line in lines])
    return split


def _never_quotes(split: _Split, lines: Sequence[str], separator: str) -> bool:
    """Whether the writer knew no quoting, so that even a wholly quoted text owns its quotes."""
    if len(split.rows) != len(lines):
        return False
    bare = (_bare_cells(line, separator) for line in lines)
    quoted = [
        (row, cells) for row, cells in zip(split.rows, bare, strict=True) if row and row != cells
    ]
    return len(quoted) <= len(split.strays) and all(
        row == [cell.strip('"') for cell in cells] for row, cells in quoted
    )


def _bare_cells(line: str, separator: str) -> list[str]:
    return line.rstrip("\r\n").split(separator)


def _split_around(lines: Sequence[str], strays: set[int], dialect: dict[str, Any]) -> _Split:
    split = _Split([], [], [])
    done = 0
    while done < len(lines):
        resumed = done
        reader = csv.reader(
            map(lines.__getitem__, range(resumed, len(lines))), strict=True, **dialect
        )
        try:
            for row in reader:
                if done + 1 in strays:
                    break
                split.rows.append(row)
                split.starts.append(done + 1)
                done = resumed + reader.line_num
            else:
                break
        except csv.Error:
            pass
        row, stray = _split_irregular(lines[done], dialect)
        done += 1
        split.rows.append(row)
        split.starts.append(done)
        if stray:
            split.strays.append(done)
    return split


def _split_irregular(line: str, dialect: dict[str, Any]) -> tuple[list[str], bool]:
    """The line's cells, and whether quotes had to be taken as text."""
    separator = re.escape(dialect["delimiter"])
    unpadded = re.sub(rf'" +(?={separator}|\s*$)', '"', line)
    for attempt, escape in ((unpadded, None), (line, "\\")):
        try:
            return next(csv.reader([attempt], strict=True, escapechar=escape, **dialect)), False
        except csv.Error:
            continue
    return _bare_cells(line, dialect["delimiter"]), True


def _runaway_quotes(split: _Split, lines: Sequence[str], separator: str) -> set[int]:
    """Lines on which a stray quote opens a "cell" that swallows whole rows, up to the next one.

    That is valid CSV. It shows in that each swallowed line, alone, is as wide as the table and
    has a label that other rows have.
    """
    if len(split.rows) == len(lines):
        return set()
    spans = split.spans(len(lines))
    single = [row for row, start, end in spans if end - start == 1][: 10 * SAMPLE_ROWS]
    seen = {(index, cell) for row in single for index, cell in enumerate(row) if cell.strip('" ')}

    def is_row(line: str, width: int) -> bool:
        cells = _bare_cells(line, separator)
        return len(cells) == width and not seen.isdisjoint(enumerate(cells))

    return {
        start
        for row, start, end in spans
        if end - start > 1
        and all(is_row(line, len(row)) for line in lines[start - 1 : end - 1] if line.strip())
    }
