"""Spreadsheets. Cells become text, so that a sheet gives the same table as its CSV export."""

from pathlib import Path
from typing import Any

from stethos.data.grid import is_blank_row, table_from_grid
from stethos.data.names import fold
from stethos.data.table import Table
from stethos.data.wording import first_line, listed, quoted
from stethos.errors import InputError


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
            grids = {name: _grid(workbook.get_sheet_by_name(name)) for name in names}
    except CalamineError as error:
        raise InputError(
            f"{source} is not a readable spreadsheet ({first_line(error)}). "
            "Save it again, without a password."
        ) from None
    filled = [name for name, rows in grids.items() if not all(map(is_blank_row, rows))]
    if len(filled) > 1:
        raise InputError(f"{source} has the sheets {listed(filled)}. Choose one with --sheet.")
    rows = grids[filled[0]] if filled else []
    return table_from_grid(rows, range(1, len(rows) + 1), source)


def _sheet_named(wanted: str, names: list[str], source: str) -> str:
    for name in names:
        if fold(name) == fold(str(wanted)):
            return name
    raise InputError(
        f"{source} has no sheet {quoted(wanted)}. Set --sheet to one of {listed(names)}."
    )


def _grid(sheet: Any) -> list[list[str]]:
    # The empty area above the table is kept, so that rows have the numbers that the user sees.
    return [list(map(_shown, row)) for row in sheet.to_python(skip_empty_area=False)]


def _shown(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
