"""Find the table in rows of text cells, as a spreadsheet or a delimited file holds them."""

from collections.abc import Sequence
from itertools import filterfalse, islice
from math import isclose
from statistics import mode

from stethos.data.cells import build_table, check_size
from stethos.data.header import SAMPLE_ROWS, Row, find_header
from stethos.data.names import fold, is_known
from stethos.data.numbers import AmbiguousNumberError, read_numbers
from stethos.data.table import Table, place
from stethos.data.wording import counted, quoted
from stethos.errors import InputError

_TOTALS = ("total", "totals", "grand total", "sum")


def table_from_grid(
    rows: Sequence[Row],
    positions: Sequence[int],
    source: str,
    *,
    notes: Sequence[str] = (),
    unit: str = "row",
) -> Table:
    """Each row that is left out, and each guess about the header, adds to `notes`."""
    notes = list(notes)
    kept = [index for index, row in enumerate(rows) if not is_blank_row(row)]
    if not kept:
        return Table(source, {})
    if blanks := kept[-1] - kept[0] + 1 - len(kept):
        notes.append(f"Skipped {counted(blanks, 'blank row')} in {source}.")
    header, kept = _take_header(rows, kept, source, notes)
    check_size(len(kept), len(header), source)

    body = [rows[index] for index in kept]
    places = [positions[index] for index in kept]
    if _ends_in_total(body):
        body.pop()
        notes.append(f"Skipped the total in {place(places.pop(), source, unit)}.")
    for row, position in zip(body, places, strict=True):
        if len(row) > len(header) and not is_blank_row(row[len(header) :]):
            raise InputError(
                f"There are {len(row)} cells in {place(position, source, unit)}, but "
                f"{len(header)} columns. Put double quotes around a text that holds the separator."
            )
    columns = [(name.strip(), _column(body, index)) for index, name in enumerate(header)]
    used = [(name, cells) for name, cells in columns if name or not is_blank_row(cells)]
    names, cells = [name for name, _ in used], [cells for _, cells in used]
    return build_table(source, names, cells, notes=notes, positions=places, unit=unit)


def sample_rows(rows: Sequence[Row]) -> list[Row]:
    return list(islice(filterfalse(is_blank_row, rows), SAMPLE_ROWS))


def is_blank_row(row: Row) -> bool:
    return not "".join(row).strip()


def _take_header(
    rows: Sequence[Row], kept: list[int], source: str, notes: list[str]
) -> tuple[Row, list[int]]:
    """The column names, blank where there are none, and the indices of the rows below them."""
    sample = sample_rows(rows)
    found = find_header(sample)
    # Without a header, only a line with no separator is clearly a title.
    first_wide = next((index for index, row in enumerate(sample) if len(row) > 1), 0)
    titles = first_wide if found is None else found
    if titles:
        title = quoted(" ".join(sample[0]).strip())
        notes.append(f"Skipped {counted(titles, 'title row')} in {source}, starting {title}.")
    if found is None:
        notes.append(f"{source} has no header, so its columns are named by number, from 1.")
        return [""] * mode(map(len, sample[titles:])), kept[titles:]

    header, below = sample[found], kept[found + 1 :]
    if not any(map(is_known, header)):
        notes.append(f"Took {quoted(', '.join(header))} as the header of {source}.")
    # In a single column, the header's word could as well be an example.
    body = [index for index in below if rows[index] != header] if len(header) > 1 else below
    if repeats := len(below) - len(body):
        notes.append(f"Skipped {counted(repeats, 'repeat')} of the header in {source}.")
    return header, body


def _ends_in_total(body: Sequence[Row]) -> bool:
    """Whether the last row calls itself a total, and does hold the sum of a column."""
    if len(body) < 3 or not any(fold(cell).rstrip(":") in _TOTALS for cell in body[-1]):
        return False
    return any(_ends_in_sum(_column(body, index)) for index in range(len(body[-1])))


def _ends_in_sum(column: list[str]) -> bool:
    cells = list(map(fold, column))
    try:
        numbers = read_numbers(set(cells))
    except AmbiguousNumberError:
        return False
    if not all(cell in numbers for cell in cells):
        return False
    return isclose(sum(numbers[cell] for cell in cells[:-1]), numbers[cells[-1]], rel_tol=1e-6)


def _column(body: Sequence[Row], index: int) -> list[str]:
    return [row[index] if index < len(row) else "" for row in body]
