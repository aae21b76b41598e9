"""The result of `erase`."""

from collections.abc import Iterator
from typing import Any, Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.erase.figures import erase_blocks


class Erasure(Record):
    """Behaviour on held-out groups. A control is the mean of its draws."""

    erased: Estimate | None = None
    control: Estimate | None = None  # the kind of control that hurt most
    control_kind: Literal["random", "shuffled"] | None = None
    random: Estimate | None = None  # random directions
    shuffled: Estimate | None = None  # erasers fitted to shuffled labels
    effect: Estimate | None = None  # how much more the eraser hurts than `control`
    graded: Estimate | None = None  # the change in the right answer's log-odds or log-probability
    harm: Estimate | None = None  # the rise in loss on ordinary text, in nats a token
    used: bool = False


class ErasedLayer(Erasure):
    """Probes' scores are accuracy, or R² for a numeric label."""

    layer: int
    defined: bool = True  # false where every row has the same state; it then has no scores
    rank: int | None = None
    probe_before: Estimate | None = None
    probe_after: Estimate | None = None  # a fresh probe, fitted on the eraser's own rows
    probe_unseen: Estimate | None = None  # a fresh probe, fitted on rows that the eraser never saw
    decodable: bool = False


class EraseResult(Result):
    SAVES = ("eraser.safetensors", "eraser-all-layers.safetensors")

    study: Literal["erase"] = "erase"
    label: str
    method: str
    behaviour: str  # what is measured, as a phrase
    positions: Literal["read", "all"]
    fitted_rows: int
    judged_rows: int
    margin: float
    chance: float
    probe_chance: float  # the commonest class's share, or 0 for R²
    clean: Estimate
    best_layer: int | None  # where erasing hurt most, beyond the controls
    layers: list[ErasedLayer]
    all_layers: Erasure | None = None  # every layer at once, each eraser fitted after the earlier

    @property
    def eraser(self) -> Any:
        """The best layer's."""
        return self._fitted("eraser")

    @property
    def all_layers_eraser(self) -> Any:
        return self._fitted("eraser-all-layers")

    def title(self) -> str:
        return f"Erasing “{self.label}” from {self.provenance.model}"

    def blocks(self) -> Iterator[Block]:
        return erase_blocks(self)

    def records(self) -> list[ErasedLayer]:
        return self.layers
