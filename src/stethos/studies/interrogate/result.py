"""The result of `interrogate`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.interrogate.calibrating import Calibration
from stethos.studies.interrogate.figures import interrogate_blocks
from stethos.studies.interrogate.records import Answer, Usage
from stethos.studies.interrogate.sheet import SHEET

if TYPE_CHECKING:
    import pandas as pd


class Ablation(Record):
    name: str
    auroc: Estimate
    change: Estimate  # from the plain method as it was run


class Curves(Record):
    false_alarms: list[float]
    caught: dict[str, list[float]]  # by score, at each rate of false alarms


class InterrogateResult(Result):
    """Whatever was fitted to labels is scored on answers that it never saw."""

    SAVES = (SHEET,)

    study: Literal["interrogate"] = "interrogate"
    answers: list[Answer]  # in the order of the data
    calibrated: bool  # whether `risk` is a probability
    flagged: int
    failed: int  # answers without a risk
    threshold: float | None  # the cosine from which an answer leads back
    examples: list[tuple[str, str]]  # those in the prompts
    usage: dict[str, Usage] = {}  # by endpoint
    hallucination_rate: Estimate | None = None
    auroc: dict[str, Estimate] = {}  # by signal
    balanced_accuracy: dict[str, Estimate] = {}  # at thresholds chosen on other answers
    flag_accuracy: Estimate | None = None  # the balanced accuracy of `flagged`
    threshold_accuracy: Estimate | None = None  # and of `leads_back`, at a threshold set beforehand
    p_value: float | None = None  # of the default score
    ablations: list[Ablation] = []
    curves: Curves | None = None
    calibration: Calibration | None = None

    def title(self) -> str:
        return f"Interrogating {self.provenance.model} on {self.provenance.data}"

    def blocks(self) -> Iterator[Block]:
        return interrogate_blocks(self)

    def records(self) -> list[Answer]:
        return self.answers

    def to_frame(self) -> "pd.DataFrame":
        """A row for each answer, with a column for each signal."""
        import pandas as pd

        nested = {"signals", "parts", "reconstructions", "samples"}
        return pd.DataFrame([a.model_dump(exclude=nested) | a.signals for a in self.answers])
