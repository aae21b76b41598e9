"""The result of `fingerprint`."""

from collections.abc import Iterator
from typing import Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.fingerprint.figures import fingerprint_blocks
from stethos.workflows.maps import Cells


class Match(Record):
    """Each layer of one model, set against the layer of another that is most like it."""

    model: str
    against: str
    score: Estimate  # the mean CKA of those pairs
    layers: list[int]
    partners: list[int]
    by_layer: list[float]


class Score(Record):
    model: str
    against: str
    score: Estimate


class FingerprintResult(Result):
    study: Literal["fingerprint"] = "fingerprint"
    base: str
    base_fingerprint: str | None
    rows: int
    set_aside: list[str]  # where the dominant rows are; they are in no score
    match: Match  # of the suspect against the base
    references: list[Match]  # each unrelated model against the base, and the suspect against it
    reference: Match | None  # the closest of those
    lead: Estimate | None  # how much of the way from the reference's score to 1 the match goes
    layers: list[list[int]]
    map: Cells

    def title(self) -> str:
        return f"Is {self.match.model} derived from {self.match.against}?"

    def arguments(self) -> dict[str, str]:
        return {"suspect": self.provenance.model, "base": self.base, "data": self.provenance.data}

    def blocks(self) -> Iterator[Block]:
        return fingerprint_blocks(self)

    def records(self) -> list[Score]:
        return [Score(**dict(match)) for match in (self.match, *self.references)]
