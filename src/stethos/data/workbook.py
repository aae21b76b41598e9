"""Spreadsheets. Cells become text, so that a sheet gives the same table as its CSV export."""

from pathlib import Path
from typing import Any

from stethos.data.grid import sample_rows, table_from_grid
from stethos.data.header import Row, find_header
from stethos.data.names import fold, is_known
from stethos.data.table import Table
from stethos.data.wording import listed, quoted
from stethos.errors import InputError, first_line


def read_workbook(path: Path, source: str, sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            if sheet is None:
                names = [
                    about.name
                    for about in workbook.sheets_metadata
                    if about.visible == SheetVisibleEnum.Visible
                ]
            else:
                names = [_sheet_named(sheet, workbook.sheet_names, source)]
            grids = {name: _grid(workbook, name) for name in names}
    except CalamineError as error:
        raise InputError(
            f"{source} is not a readable spreadsheet ({first_line(error)}). "
            "Save it again, without a password or stray cells far from the table."
        ) from None
    name = _choose_sheet(grids, source)
    notes = [f"Read the sheet {quoted(name)} of {source}."] if len(grids) > 1 else []
    return table_from_grid(grids[name], range(1, len(grids[name]) + 1), source, notes=notes)


def _choose_sheet(grids: dict[str, list[list[str]]], source: str) -> str:
    """The only sheet with usual column names, as against a cover note, or the only one in use."""
    samples = {name: sample_rows(rows) for name, rows in grids.items()}
    filled = [name for name, sample in samples.items() if sample]
    candidates = [name for name in filled if _has_usual_header(samples[name])] or filled
    if not candidates:
        raise InputError(f"{source} has no rows on a visible sheet. Give one example per row.")
    if len(candidates) > 1:
        raise InputError(f"{source} has the sheets {listed(filled)}. Choose one with --sheet.")
    return candidates[0]


def _has_usual_header(sample: list[Row]) -> bool:
    header = find_header(sample)
    return header is not None and any(map(is_known, sample[header]))


def _sheet_named(wanted: str, names: list[str], source: str) -> str:
    for name in names:
        if fold(name) == fold(str(wanted)):
            return name
    raise InputError(
        f"{source} has no sheet {quoted(wanted)}. Set --sheet to one of {listed(names)}."
    )


def _grid(workbook: Any, name: str) -> list[list[str]]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    # The empty area above the table is kept, so that rows have the numbers that the user sees.
    rows = [list(map(_shown, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A label or group that is merged down several rows belongs to each.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _shown(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
