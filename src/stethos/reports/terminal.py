"""A result in the terminal: the verdict, the key figures, short tables and the notes."""

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from stethos.reports.blocks import (
    Cell,
    KeyFigures,
    Paragraph,
    Table,
    one_line,
    value_and_interval,
    written,
)
from stethos.reports.result import Result


def show(result: Result, console: Console | None = None) -> None:
    """Print the result on standard output."""
    console = console or Console()
    report = result.report()
    verdict = _text(f"{report.verdict_code}: ", "bold") + _text(report.verdict_text)
    parts: list[RenderableType] = []
    for block in report.blocks_for("terminal"):
        match block:
            case Paragraph():
                parts.append(_text(block.text))
            case KeyFigures():
                parts.append(_key_figures(block))
            case Table():
                parts.append(_table(block, console.width))
    if report.notes:
        parts.append(Text("\n").join(_text(f"Note: {note}") for note in report.notes))

    # The terminal wraps sentences itself, so that they stay whole when copied or searched.
    console.print(verdict, soft_wrap=True)
    for part in parts:
        console.print()
        console.print(part, soft_wrap=isinstance(part, Text))


def _key_figures(block: KeyFigures) -> Grid:
    grid = Grid.grid(padding=(0, 2))
    for name, cell in block.present().items():
        grid.add_row(_text(name), _cell(cell))
    return grid


def _table(block: Table, width: int) -> Grid:
    grid = Grid(
        title=_text(block.title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        header_style="",
    )
    columns = dict(zip(block.headings(), block.numeric(), strict=True))
    # Words wrap before numbers do, as long as that leaves the words some room.
    needed = sum(
        2 + max(map(len, [heading, *map(written, block.columns[heading])])) if numeric else 12
        for heading, numeric in columns.items()
    )
    for heading, numeric in columns.items():
        grid.add_column(
            _text(heading),
            justify="right" if numeric else "left",
            no_wrap=numeric and needed <= width,
            overflow="fold",
        )
    for position, row in enumerate(block.rows()):
        grid.add_row(*map(_cell, row), style="bold" if position == block.highlight else None)
    return grid


def _cell(cell: Cell) -> Text:
    value, interval = value_and_interval(cell)
    return _text(value) + _text(f" {interval}" if interval else "", "dim")


def _text(text: str, style: str = "") -> Text:
    """rich reads no markup in a `Text`."""
    return Text.assemble((one_line(text), style))
