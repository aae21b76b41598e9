"""What a patching report shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stethos.reports.blocks import Block, Chart, KeyFigures, Table
from stethos.reports.charts import heat_map

if TYPE_CHECKING:
    from stethos.studies.patch.result import PatchResult


def patch_blocks(result: "PatchResult") -> Iterator[Block]:
    yield KeyFigures(
        {
            "Log-odds, clean": result.clean,
            "Log-odds, corrupt": result.corrupt,
            "Pairs": result.rows,
            "Handover layer": result.handover,
        }
    )
    if not any(cell.restored for cell in result.cells):
        return
    count = len(result.positions)
    yield Chart(
        "map",
        "Behaviour restored, by layer and position",
        heat_map(
            [[cell.restored for cell in result.cells[at::count]] for at in range(count)],
            rows=result.positions,
            columns=list(map(str, result.layers)),
            row_title="Position",
            column_title="Layer",
            value_title="Restored",
            diverging=(-1, 1),
        ),
        "The corrupt text is run with the clean text's state put in at one place. At 1 the clean "
        "behaviour is back, and at 0 nothing has changed.",
    )
    best = [cell for at in range(count) for cell in result.cells[at::count] if cell.control]
    yield Table(
        "Each position's best layer",
        {
            "Position": [cell.position for cell in best],
            "Layer": [cell.layer for cell in best],
            "Restored": [cell.restored for cell in best],
            "Control": [cell.control for cell in best],
        },
        "The control moves the state as far, in a random direction. The embeddings and the last "
        "block's output restore everything by construction, so other layers are preferred.",
        shown="both",
    )
