"""The result of `compare`."""

from collections.abc import Iterator
from typing import Literal

from pydantic import ConfigDict

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.compare.figures import compare_blocks
from stethos.workflows.maps import Cells


class Pair(Record):
    """A layer of each model, at the same relative depth."""

    layer: int
    other_layer: int
    cka: Estimate
    cka_without: float | None  # without the rows that the audit set aside
    scores: dict[str, float | None]  # by measure
    chance: dict[str, float | None]  # each measure's mean when the rows are shuffled


class FlatPair(Record):
    model_config = ConfigDict(extra="allow")


class Null(Record):
    """The permutation test of the CKA map's maximum, on one row of each group."""

    rows: int
    permutations: int
    maximum: float
    threshold: float  # what the maximum stays under in 95% of shuffles
    p_value: float


class Carrier(Record):
    index: int  # among the paired rows
    where: str
    text: str | None
    carries: float  # what it adds to the CKA of the matched layers


class Shift(Record):
    layer: int
    other_layer: int
    cka: float
    cka_without: float | None


class Audit(Record):
    """Dominant rows are set aside. Where there are none, the 1% that carry the most are."""

    dominant: bool
    set_aside: list[int]
    carried: float  # what those rows add to the CKA of the matched layers
    carriers: list[Carrier]  # the first few of them
    cka_without: float | None
    map_without: Cells
    fragile: Shift | None  # the cell that depends on them most, if that breaks the rule


class Disagreement(Record):
    """Scores are rescaled so that chance is 0 and the most is 1."""

    measure: str
    layer: int
    other_layer: int
    score: float
    cka: float
    pairs: int  # how many matched pairs it disagrees on; this is the worst


class Behaviour(Record):
    predicts: Literal["token", "class"]
    predictions: int
    divergence: Estimate  # KL(first model ‖ second), in nats
    agreement: Estimate  # of the top choices
    shared_tokens: int | None  # the tokens compared over, where the vocabularies differ
    changed: bool


class Probes(Record):
    """Held-out accuracy (R² for numbers), with the same folds for both models."""

    label: str
    metric: Literal["accuracy", "R²"]
    layers: list[list[Estimate | None]]  # for each model
    best: list[Estimate]  # at a layer chosen without the rows that score it
    difference: Estimate  # the second model's less the first's
    changed: bool


class Description(Record):
    participation_ratio: float | None = None
    stability: float | None = None
    sparsity: float | None = None


class Response(Record):
    change: str
    strength: str
    strengths: list[float]
    scores: dict[str, list[float | None]]
    limit: float | None


class Profile(Record):
    layer: int  # of the first model
    responses: list[Response]


class CompareResult(Result):
    """Lists of two are of the first model and the second. A map's rows are the first's layers."""

    study: Literal["compare"] = "compare"
    names: list[str]
    other: str
    other_fingerprint: str | None
    rows: int
    groups: int
    unit: Literal["text", "word", "token", "row"]
    layers: list[list[int]]
    maps: dict[str, Cells]
    map_rows: dict[str, int]  # how many rows each map is of
    cka: Estimate  # the mean over `pairs`
    pairs: list[Pair]
    null: Null | None
    audit: Audit
    disagreements: list[Disagreement]
    behaviour: Behaviour | None
    probes: Probes | None
    misleading: bool  # CKA is high, and yet behaviour or probes changed
    descriptions: list[list[Description]]
    profile: Profile | None

    def title(self) -> str:
        return f"Comparing {self.names[0]} with {self.names[1]} on {self.provenance.data}"

    def arguments(self) -> dict[str, str]:
        return {"model": self.provenance.model, "other": self.other, "data": self.provenance.data}

    def blocks(self) -> Iterator[Block]:
        return compare_blocks(self)

    def records(self) -> Iterator[Record]:
        for pair in self.pairs:
            own = {name: value for name, value in pair if not isinstance(value, dict)}
            chance = {f"{name}_chance": value for name, value in pair.chance.items()}
            yield FlatPair(**pair.scores | own | chance)
