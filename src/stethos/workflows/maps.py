"""A layer-by-layer map as results hold and draw it."""

import math
from collections.abc import Iterable, Sequence

from stethos.reports.blocks import Plot
from stethos.reports.charts import heat_map

Cells = list[list[float | None]]  # none where a layer is undefined


def defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def cells_of(matrix: Iterable[Iterable[float]]) -> Cells:
    return [[defined(value) for value in row] for row in matrix]


def map_plot(
    cells: Cells, layers: Sequence[Sequence[int]], names: Sequence[str], measure: str = "CKA"
) -> Plot:
    """Always coloured from 0 to 1, so that maps can be compared by eye."""
    rows, columns = ([str(number) for number in side] for side in layers)
    return heat_map(
        cells,
        rows=rows,
        columns=columns,
        row_title=f"Layer of {names[0]}",
        column_title=f"Layer of {names[1]}",
        value_title=measure,
        limits=(0, 1),
    )
