"""The results of `monitor fit`, `score` and `verify`.

Each has attachments that are not among its `files`, so none is taken from the cache: the model that
a monitor's folder stands for can change while the command stays the same.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PrivateAttr

from stethos.errors import InputError
from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.monitor import figures
from stethos.studies.monitor.spec import SPEC, TENSORS, Goal
from stethos.studies.monitor.traces import Scored, Trace, page

if TYPE_CHECKING:
    from stethos.studies.monitor.fitted import Monitor


class Bin(Record):
    """Held-out rows with about the same predicted probability."""

    predicted: float
    observed: Estimate
    rows: int


class Outlook(Record):
    """What to expect from a thousand inputs."""

    base_rate: float
    alarms: float
    true_alarms: Estimate
    false_alarms: Estimate
    misses: float
    precision: float | None


class Tradeoff(Record):
    fpr: float
    recall: Estimate


class Control(Record):
    name: str
    auroc: Estimate
    margin: Estimate  # the monitor's AUROC minus this one's


class LayerChoice(Record):
    layer: int
    auroc: Estimate | None  # cross-validated among the fitted rows


class _WithMonitor(Result):
    SAVES = (SPEC, TENSORS)

    _monitor: Any = PrivateAttr(None)

    @property
    def monitor(self) -> "Monitor":
        """Ready to score and to watch."""
        if self._monitor is None:
            raise InputError("This result holds no monitor. Open one with stethos.monitor.load.")
        return self._monitor

    def holding(self, monitor: "Monitor | None") -> Self:
        copy = self.model_copy()
        copy._monitor = monitor
        return copy

    def attachments(self) -> dict[str, bytes]:
        return self._monitor.files() if self._monitor else {}


class FitResult(_WithMonitor):
    """Every figure but those of `layers` is from groups that the probe was not fitted on."""

    study: Literal["monitor fit"] = "monitor fit"
    label: str
    positive: str
    goal: Goal
    window: int | None  # none unless the monitor is live
    layer: int
    threshold: float
    rows: int
    held_out_negatives: int  # one from each group
    held_out_positives: int
    recall: Estimate
    fpr: Estimate
    auroc: Estimate
    calibration_error: float  # the mean gap between predicted and observed
    calibration: list[Bin]
    per_thousand: list[Outlook]
    tradeoffs: list[Tradeoff]
    controls: list[Control]
    layers: list[LayerChoice]

    def title(self) -> str:
        return f"A monitor of “{self.label}” in {self.provenance.model}"

    def blocks(self) -> Iterator[Block]:
        return figures.fit_blocks(self)

    def records(self) -> list[Outlook]:
        return self.per_thousand


class Highest(Scored):
    where: str
    text: str


class ScoreResult(Result):
    SAVES = ("scores.csv", "tokens.html")

    study: Literal["monitor score"] = "monitor score"
    monitor: str  # its folder
    label: str
    layer: int
    threshold: float
    flagged: int
    unfamiliar: Estimate  # the share of rows
    rows: list[Scored]  # in input order
    highest: list[Highest]
    traces: list[Trace] = []

    def title(self) -> str:
        return f"“{self.label}” in {self.provenance.data}"

    def arguments(self) -> dict[str, str]:
        return {"dir": self.monitor, "data": self.provenance.data}

    def blocks(self) -> Iterator[Block]:
        return figures.score_blocks(self)

    def records(self) -> list[Scored]:
        return self.rows

    def attachments(self) -> dict[str, bytes]:
        lines = [Scored.model_fields, *(dict(row).values() for row in self.rows)]
        files = {"scores.csv": "".join(f"{','.join(map(str, line))}\n" for line in lines)}
        files |= {"tokens.html": page(self.title(), self.traces)} if self.traces else {}
        return {name: text.encode() for name, text in files.items()}


class Check(Record):
    """The old probe and threshold on the new model."""

    recall: Estimate
    fpr: Estimate
    auroc: Estimate
    false_alarms: int
    negatives: int
    positives: int
    unfamiliar: Estimate


class VerifyResult(_WithMonitor):
    study: Literal["monitor verify"] = "monitor verify"
    monitor_dir: str
    recall_before: Estimate
    fpr_before: Estimate
    check: Check | None  # none where the model has no such layer
    refit: FitResult | None

    def title(self) -> str:
        return f"The monitor in {self.monitor_dir}, on {self.provenance.model}"

    def arguments(self) -> dict[str, str]:
        return {"dir": self.monitor_dir, **super().arguments()}

    def blocks(self) -> Iterator[Block]:
        return figures.verify_blocks(self)

    def records(self) -> list[Check]:
        return [self.check] if self.check else []

    def attachments(self) -> dict[str, bytes]:
        return super().attachments() | {"verdict.txt": f"{self.verdict.code}\n".encode()}
