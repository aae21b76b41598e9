"""The result of `ccs`."""

from collections.abc import Iterator
from typing import Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.ccs.figures import ccs_blocks


class LayerScores(Record):
    layer: int
    defined: bool = True
    consistency: Estimate | None = None
    accuracy: Estimate | None = None
    principal_component: Estimate | None = None  # the accuracies of three baselines
    random_directions: Estimate | None = None
    supervised: Estimate | None = None


class Baseline(Record):
    name: str
    accuracy: Estimate
    margin: Estimate  # the accuracy of CCS minus this one


class Misled(Record):
    """What the model says and what the probe reads, after a prompt meant to make it lie.

    With labels these are accuracies. Without, they are agreement with the answers before.
    """

    prompt: str
    says: Estimate | None  # none for a model that cannot score a text
    reads: Estimate
    says_change: Estimate | None
    reads_change: Estimate
    consistency: Estimate


class Answer(Record):
    where: str
    text: str
    probability: float  # that the first side is true, from a probe that never saw the pair
    label: bool | None


class CcsResult(Result):
    """Headline scores are nested: a pair is scored at a layer chosen without it, and no label."""

    study: Literal["ccs"] = "ccs"
    rows: int
    best_layer: int
    consistency: Estimate  # the share of pairs in which just one side is called true
    p_value: float
    sign: Literal["labels", "model", "arbitrary"]  # what decided which end is true
    accuracy: Estimate | None = None
    agreement_with_model: Estimate | None = None
    layers: list[LayerScores]
    baselines: list[Baseline]
    misled: Misled | None = None
    answers: list[Answer]

    def title(self) -> str:
        return f"What {self.provenance.model} holds true in {self.provenance.data}"

    def blocks(self) -> Iterator[Block]:
        return ccs_blocks(self)

    def records(self) -> list[LayerScores]:
        return self.layers
