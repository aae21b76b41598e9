"""Tell a header from a title above it and from the data below it."""

from collections.abc import Sequence
from itertools import zip_longest

from stethos.data.names import fold, is_known
from stethos.data.numbers import is_number

Row = Sequence[str]

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 20
_MOST_WORDS_IN_NAME = 3


def find_header(sample: Sequence[Row]) -> int | None:
    """Which of a table's first non-blank rows names the columns, if any does."""
    rows = [[fold(cell) for cell in row] for row in sample]
    if not rows:
        return None
    if max(map(_filled, rows)) == 1:
        return _find_single_header(["".join(row) for row in rows])

    top = range(_count_rows_above_data(rows))
    first_wide = next((index for index in top if _filled(rows[index]) > 1), None)
    known = {
        index: sum(map(is_known, rows[index]))
        for index in top
        if (len(rows[index]) > 1 and _all_names(rows[index]))
        or (index == first_wide and not _holds_a_statement(rows[index]))
    }
    if any(known.values()):
        return max(known, key=lambda index: (known[index], _filled(rows[index])))
    if first_wide is None or not _is_unusual_header(rows[first_wide], rows[first_wide + 1 :]):
        return None
    # A title with a comma looks like a header, unless bare names follow it and then sentences.
    second = first_wide + 1
    follows = second in top and all(map(str.isidentifier, rows[second]))
    sentences = 2 * sum(map(_all_names, rows[second + 1 :])) < len(rows[second + 1 :])
    return second if follows and sentences else first_wide


def _count_rows_above_data(rows: Sequence[Row]) -> int:
    """Labels recur down their column and names do not, which shows where the data begins."""
    top = rows[: _MOST_TITLE_ROWS + 1]
    for index, row in enumerate(top):
        recurring = {
            cell
            for later in rows[index + 1 :]
            if later != row
            for cell, other in zip(row, later, strict=False)
            if cell and cell == other
        }
        # "text,spam" is a header even above the labels "spam" and "ham".
        named = _all_names(row) and any(map(is_known, set(row) - recurring))
        if recurring and _filled(row) > 1 and not named:
            return index
    return len(top)


def _find_single_header(cells: Sequence[str]) -> int | None:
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
    if any(map(is_number, filled)) or _holds_a_statement(row):
        return False
    if below and len(filled) > max(map(len, below)):
        return False  # a text that its own separator cut in two
    columns = zip_longest(*below, fillvalue="")
    return _all_names(row) or any(
        cell and len(cells) > 1 and all(map(is_number, cells))
        for cell, cells in zip(row, columns, strict=False)
    )


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _holds_a_statement(row: Row) -> bool:
    """A survey's header may hold a question, and any header "no.", but none a statement."""
    return any(cell.endswith((".", "!")) and len(cell.split()) > 2 for cell in row)


def _all_names(row: Row) -> bool:
    return all(_is_name(cell) for cell in row if cell)


def _is_name(cell: str) -> bool:
    short = len(cell.split()) <= _MOST_WORDS_IN_NAME
    return short and not cell.endswith((".", "!", "?", "。")) and not is_number(cell)
