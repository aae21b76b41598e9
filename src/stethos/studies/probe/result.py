"""The result of `probe`."""

from collections.abc import Iterator
from typing import Any, Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.probe.figures import probe_blocks
from stethos.workflows.balances import Balance


class Scores(Record):
    """Held-out scores: accuracy and AUROC for classes, R² for a numeric label."""

    accuracy: Estimate | None = None
    auroc: Estimate | None = None  # the mean of one against the rest, for over two classes
    r2: Estimate | None = None


class ControlledScores(Scores):
    """Scores beside those of the same probe on control labels."""

    control_accuracy: Estimate | None = None
    control_r2: Estimate | None = None
    selectivity: Estimate | None = None  # the task's accuracy (or R²) minus the control's


class LayerScores(ControlledScores):
    layer: int
    defined: bool = True  # false where every row has the same state; it then has no scores
    compression: float | None = None  # a uniform code's length over the probe's online code's
    heads: list[float | None] | None = None  # each head's accuracy (or R²), with `site="heads"`


class Baseline(Scores):
    """A predictor that ignores what the model computed."""

    name: str
    margin: Estimate  # the probe's AUROC (or R²) minus this baseline's
    beaten: bool


class Transfer(Scores):
    """The probe's scores on rows from elsewhere: a `test` file, or a domain left out."""

    name: str
    rows: int
    inverted: bool
    shared_texts: int = 0  # how many of its texts and groups were also trained on
    shared_groups: int = 0


class TransferMatrix(Record):
    """A probe trained on each set (row) and scored on each set (column), on held-out groups."""

    names: list[str]
    cells: list[list[Scores | None]]  # none where a set is too small or has one class


class CurvePoint(Scores):
    rows: int  # trained on


class LearningCurve(Record):
    points: list[CurvePoint]
    gain: Estimate  # in accuracy (or R²), from the last doubling of the training rows
    more_labels_help: bool


class Mistake(Record):
    where: str  # such as "row 12 of reviews.csv"
    text: str
    label: str
    predicted: str
    confidence: float | None  # the probability given to the wrong class; none for numeric labels


class LayerView(Record):
    layer: int
    x: list[float]
    y: list[float]


class View(Record):
    """A sample of rows in two dimensions at each defined layer, placed by probes that never saw
    them."""

    texts: list[str]
    labels: list[str] | list[float]
    x_title: str
    y_title: str
    layers: list[LayerView]


class ProbeResult(ControlledScores, Result):
    """Headline scores are nested: a row is scored by a layer and penalty chosen without it."""

    SAVES = ("direction.safetensors",)

    study: Literal["probe"] = "probe"
    label: str
    classes: dict[str, int]  # rows of each, the positive one last; empty for a numeric label
    rows: int
    groups: int
    unit: Literal["text", "word", "token", "row"]  # what one row is
    best_layer: int
    best_head: int | None = None
    penalty: float  # of the best layer's probe
    p_value: float  # of a test that allows for the search over layers
    control: str  # which control labels were used, as a phrase
    layers: list[LayerScores]
    baselines: list[Baseline]
    transfer: list[Transfer] = []
    domains: list[Transfer] = []  # each domain scored by a probe trained on all the others
    transfer_matrix: TransferMatrix | None = None
    learning_curve: LearningCurve | None = None
    balances: list[Balance] = []
    mistakes: list[Mistake]
    view: View

    @property
    def direction(self) -> Any:
        """The best layer's probe, where that is one direction in a whole state. Otherwise None."""
        return self._fitted("direction")

    def title(self) -> str:
        return f"Probing {self.provenance.model} for “{self.label}” in {self.provenance.data}"

    def blocks(self) -> Iterator[Block]:
        return probe_blocks(self)

    def records(self) -> list[LayerScores]:
        return self.layers
