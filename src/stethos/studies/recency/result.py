"""The result of `recency`."""

from collections.abc import Iterator
from typing import Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.recency.figures import recency_blocks
from stethos.workflows.balances import Balance

MADE_UP = "made-up entities"


class LayerAccuracy(Record):
    layer: int
    accuracy: Estimate | None  # none where every item has the same state
    untrained_accuracy: Estimate | None
    shuffled_accuracy: Estimate | None


class Control(Record):
    """First stage against last, where the order of training should not show."""

    name: str
    accuracy: Estimate
    found: bool  # whether it shows there all the same
    lead: Estimate  # the real accuracy minus this one


class Template(Record):
    prompt: str
    accuracy: Estimate  # from this template alone
    centroids: list[Estimate]  # of each stage, along the axis


class Check(Record):
    """Accuracy from one property of the states, and from the states with it taken out."""

    name: str
    alone: Estimate
    without: Estimate


class TokenMap(Record):
    tokens: list[str]
    cells: list[list[float | None]]  # [layers, tokens]; none where every item has the same state


class View(Record):
    """A sample of held-out items, along the axis and across it, for each template."""

    items: list[str]
    stages: list[str]
    along: list[list[float]]
    across: list[list[float]]


class FollowUp(Record):
    name: str
    accuracy: Estimate  # first stage against last
    centroids: list[Estimate] = []  # on the main run's axis


class Placed(Record):
    text: str
    position: float
    nearest_stage: str


class Losses(Record):
    phase: str
    values: list[float]  # means of runs of steps, in order


class RecencyResult(Result):
    """Accuracies are of the first stage against the last, on held-out groups."""

    study: Literal["recency"] = "recency"
    stages: dict[str, int]  # items in each, from first to last
    unit: str
    accuracy: Estimate
    auroc: Estimate
    untrained_accuracy: Estimate | None  # none for activations without a base
    p_value: float
    best_layer: int
    controls: list[Control]
    layers: list[LayerAccuracy]
    pairs: list[list[Estimate | None]]
    centroids: list[Estimate]
    untrained_centroids: list[Estimate] = []
    in_order: bool
    templates: list[Template]
    view: View
    token_map: TokenMap | None
    checks: list[Check]
    cosines: list[list[float]]
    balances: list[Balance]
    follow_ups: list[FollowUp] = []
    placed: list[Placed] = []
    losses: list[Losses] = []

    def title(self) -> str:
        return f"Training order in {self.provenance.model}, on {self.provenance.data}"

    def arguments(self) -> dict[str, str]:
        found = super().arguments()
        return {"model": found["model"]} if found["data"] == MADE_UP else found

    def blocks(self) -> Iterator[Block]:
        return recency_blocks(self)

    def records(self) -> list[LayerAccuracy]:
        return self.layers
