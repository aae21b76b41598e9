"""The result of `patch`."""

from collections.abc import Iterator
from typing import Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.patch.figures import patch_blocks


class Cell(Record):
    """The share of the gap that comes back with the clean state at one layer and position."""

    layer: int
    position: str
    restored: Estimate | None  # none where the two texts leave no gap to restore
    control: Estimate | None = None  # a random step of the same length; at each position's best


class PatchResult(Result):
    """`clean`, `corrupt` and `gap` are log-odds of the correct continuation against the wrong."""

    study: Literal["patch"] = "patch"
    rows: int
    clean: Estimate
    corrupt: Estimate
    gap: Estimate
    layers: list[int]
    positions: list[str]
    cells: list[Cell]  # layer by layer
    handover: int | None  # the first layer at which the last token alone restores half

    def title(self) -> str:
        return f"Patching {self.provenance.model} on {self.provenance.data}"

    def blocks(self) -> Iterator[Block]:
        return patch_blocks(self)

    def records(self) -> list[Cell]:
        return self.cells
