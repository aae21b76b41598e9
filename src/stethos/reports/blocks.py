"""The parts from which a study declares its report. Every string in them is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stethos.notices import printable
from stethos.stats.estimate import Estimate

Cell = str | int | float | Estimate | None
Shown = Literal["page", "terminal", "both"]
LONGEST_TEXT = 600


@dataclass(frozen=True)
class Paragraph:
    text: str
    shown: Shown = "page"


@dataclass(frozen=True)
class KeyFigures:
    """The few numbers that a reader takes away. Those that are None are left out."""

    figures: dict[str, Cell]
    shown: Shown = "both"

    def present(self) -> dict[str, Cell]:
        return {name: cell for name, cell in self.figures.items() if cell is not None}


@dataclass(frozen=True)
class Table:
    """Columns by heading. One that holds only None is left out."""

    title: str
    columns: dict[str, Sequence[Cell]]
    reading: str = ""  # a line on how to read it
    highlight: int | None = None  # a row's position
    folded: bool = False  # on the page, closed until it is clicked
    shown: Shown = "page"

    def headings(self) -> list[str]:
        return [name for name, cells in self.columns.items() if any(c is not None for c in cells)]

    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(self.columns[name] for name in self.headings()), strict=True))

    def numeric(self) -> list[bool]:
        """Whether each column is of numbers, and so set to the right."""
        columns = (self.columns[name] for name in self.headings())
        return [not any(isinstance(cell, str) for cell in cells) for cells in columns]

    def is_wide(self) -> bool:
        """Whether it has long texts, or needs more than a phone's five columns of numbers."""
        columns = (self.columns[name] for name in self.headings())
        longest = [max(len(c) if isinstance(c, str) else 0 for c in cells) for cells in columns]
        doubled = max(sum(length > 12 for length in longest), longest[0] > 0)  # words take two
        return len(longest) + doubled > 5 or max(longest) > 100


@dataclass(frozen=True)
class Slider:
    """Sets a plot's `step` parameter to the position of one of its stops."""

    name: str
    stops: Sequence[str]
    start: int


@dataclass(frozen=True)
class Plot:
    """A Vega-Lite specification, as the builders in `charts` make it."""

    spec: dict[str, Any]
    slider: Slider | None = None


@dataclass(frozen=True)
class Chart:
    name: str  # names its exported file: lower-case letters, digits and hyphens
    title: str
    plot: Plot
    reading: str  # a line on how to read it
    shown: Literal["page"] = "page"


Block = Paragraph | KeyFigures | Table | Chart


@dataclass(frozen=True)
class Report:
    """All that is shown of a result, in reading order."""

    title: str
    verdict_code: str
    verdict_text: str
    blocks: Sequence[Block]
    notes: Sequence[str]
    command: str  # repeats the run
    record: dict[str, str]  # hashes and versions

    def blocks_for(self, place: Literal["page", "terminal"]) -> list[Block]:
        """The blocks shown in that place, less any table without rows."""
        return [
            block
            for block in self.blocks
            if block.shown in (place, "both") and (not isinstance(block, Table) or block.rows())
        ]


def clipped(text: str) -> str:
    """A long text's start and end: a model is often read at the last token."""
    half = LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT else f"{text[:half]} […] {text[-half:]}"


def one_line(text: str) -> str:
    """The text with control characters and lone surrogates spelled out."""
    return printable(text).encode(errors="backslashreplace").decode()


def multi_line(text: str) -> str:
    """Like `one_line`, but line breaks stay."""
    return "\n".join(map(one_line, text.replace("\r\n", "\n").split("\n")))


def written(cell: Cell) -> str:
    """A cell as it reads everywhere: in the terminal, on the page and in a tooltip."""
    return " ".join(part for part in value_and_interval(cell) if part)


def percent(share: float) -> str:
    """With the digits that a share near either end needs, and never 100% for less."""
    if 0.95 < share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{float(f'{100 * share:.2g}'):g}%"


def written_p(p_value: float) -> str:
    """Smaller ones are beyond what any approximate test can vouch for."""
    return "< 0.001" if p_value < 0.001 else f"{p_value:.2g}"


def value_and_interval(cell: Cell) -> tuple[str, str]:
    match cell:
        case None:
            return "–", ""
        case Estimate():
            digits = 3 if 0 < cell.high - cell.low < 0.015 else 2  # so that its ends differ
            value, low, high = (f"{x:z.{digits}f}" for x in (cell.value, cell.low, cell.high))
            return value, f"[{low}, {high}]"
        case bool():
            return "yes" if cell else "no", ""
        case int():
            return f"{cell:,}", ""
        case float():
            return f"{cell:z.2f}", ""
        case _:
            return cell, ""
