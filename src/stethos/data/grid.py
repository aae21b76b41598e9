"""Find the table in rows of text cells, as a spreadsheet or a delimited file holds them."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from stethos.data.cells import build_table, check_width
from stethos.data.names import fold, is_known
from stethos.data.table import Table, place
from stethos.data.wording import counted, quoted
from stethos.errors import InputError

Row = Sequence[str]

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d(e[-+]?\d+)?%?")


def table_from_grid(
    rows: Sequence[Row],
    positions: Sequence[int],
    source: str,
    *,
    notes: Sequence[str] = (),
    unit: str = "row",
) -> Table:
    notes = list(notes)
    kept = [index for index, row in enumerate(rows) if not is_blank_row(row)]
    if not kept:
        return Table(source, {})
    if blanks := kept[-1] - kept[0] + 1 - len(kept):
        notes.append(f"Skipped {counted(blanks, 'blank row')} in {source}.")

    sample = [rows[index] for index in kept[:SAMPLE_ROWS]]
    found = find_header(sample)
    titles = _count_bare_titles(sample) if found is None else found
    if titles:
        title = quoted(" ".join(sample[0]).strip())
        notes.append(f"Skipped {counted(titles, 'title row')} in {source}, starting {title}.")
    first = sample[titles]
    if found is None:
        header: Row = [""] * len(first)
        kept = kept[titles:]
        notes.append(f"{source} has no header, so its columns are named by number, from 1.")
    else:
        header = first
        below = kept[titles + 1 :]
        # In a single column, the header's word could as well be an example.
        kept = [index for index in below if rows[index] != header] if len(header) > 1 else below
        if repeats := len(below) - len(kept):
            notes.append(f"Skipped {counted(repeats, 'repeat')} of the header in {source}.")
        if not any(map(is_known, header)):
            notes.append(f"Took {quoted(', '.join(header))} as the header of {source}.")

    width = len(header)
    check_width(width, source)
    body = [rows[index] for index in kept]
    places = [positions[index] for index in kept]
    for row, position in zip(body, places, strict=True):
        if len(row) > width and not is_blank_row(row[width:]):
            raise InputError(
                f"There are {len(row)} cells in {place(position, source, unit)}, but {width} "
                "columns. Put double quotes around a text that holds the separator."
            )
    columns = [
        (name.strip(), [row[index] if index < len(row) else "" for row in body])
        for index, name in enumerate(header)
    ]
    used = [(name, cells) for name, cells in columns if name or not is_blank_row(cells)]
    return build_table(
        source,
        [name for name, _ in used],
        [cells for _, cells in used],
        notes=notes,
        positions=places,
        unit=unit,
    )


def is_blank_row(row: Row) -> bool:
    return not "".join(row).strip()


def find_header(rows: Sequence[Row]) -> int | None:
    """Which of these first, non-blank rows names the columns, if any does."""
    rows = [[fold(cell) for cell in row] for row in rows]
    top = []
    for index in range(min(len(rows), _MOST_TITLE_ROWS + 1)):
        if _shares_a_value(rows[index], rows[index + 1 :]):
            break  # labels recur and names do not, so the data has begun
        top.append(index)
    if not top:
        return None
    if max(map(_filled, rows)) == 1:
        return _find_single_header(rows)

    first_wide = next((index for index in top if _filled(rows[index]) > 1), None)
    named = [
        index
        for index in top
        if any(map(is_known, rows[index]))
        and (index == first_wide or (_all_names(rows[index]) and len(rows[index]) > 1))
    ]
    if named:
        return max(named, key=lambda i: (sum(map(is_known, rows[i])), _filled(rows[i])))
    if first_wide is not None and _is_unusual_header(rows[first_wide], rows[first_wide + 1 :]):
        return first_wide
    return None


def _find_single_header(rows: Sequence[Row]) -> int | None:
    cells = ["".join(row) for row in rows]
    # Among sentences a name stands out. In a list of words, only a usual one in first place does.
    sentences = 2 * sum(map(_is_name, cells[1:])) < len(cells) - 1
    for index, cell in enumerate(cells[: 4 if sentences else 1]):
        if is_known(cell):
            return index
    return 0 if sentences and cells[0].isidentifier() else None


def _is_unusual_header(row: Row, below: Sequence[Row]) -> bool:
    filled = [cell for cell in row if cell]
    if filled == [str(index) for index in range(len(filled))]:
        return True  # what pandas writes for unnamed columns
    if any(map(_NUMBER.fullmatch, filled)):
        return False
    columns = zip_longest(*below, fillvalue="")
    return _all_names(row) or any(
        cell and len(cells) > 1 and all(map(_NUMBER.fullmatch, cells))
        for cell, cells in zip(row, columns, strict=False)
    )


def _count_bare_titles(rows: Sequence[Row]) -> int:
    """Lines without a separator above a table that has no header."""
    return next((index for index, row in enumerate(rows) if len(row) > 1), 0)


def _shares_a_value(row: Row, below: Sequence[Row]) -> bool:
    return _filled(row) > 1 and any(
        cell and cell == other
        for later in below
        if later != row
        for cell, other in zip(row, later, strict=False)
    )


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _all_names(row: Row) -> bool:
    return all(_is_name(cell) for cell in row if cell)


def _is_name(cell: str) -> bool:
    words = len(cell.split())
    return words <= 3 and not cell.endswith((".", "!", "?", "。")) and not _NUMBER.fullmatch(cell)
