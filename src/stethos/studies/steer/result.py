"""The result of `steer`."""

from collections.abc import Iterator
from typing import Any, Literal

from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.steer.figures import steer_blocks


class Dose(Record):
    """Changes from the unedited model. Each control's draws are turned their more helpful way."""

    strength: float
    response: Estimate
    random: Estimate
    shuffled: Estimate | None = None
    harm: Estimate | None  # the rise in loss on ordinary text, in nats a token
    random_harm: Estimate | None


class Sample(Record):
    """Greedy continuations at minus the tested strength, at 0, and at plus."""

    prompt: str
    away: str
    plain: str
    toward: str


class SteerResult(Result):
    SAVES = ("direction.safetensors",)

    study: Literal["steer"] = "steer"
    label: str
    response: str  # what is measured, as a phrase
    layer: int
    length: float  # of the vector that strength 1 adds
    judged_rows: int
    margin: float
    max_harm: float
    strength: float  # the one tested: the largest whose harm is within `max_harm`, else the least
    effect: Estimate  # half the difference between the responses at plus and minus that strength
    control_effect: Estimate  # of the stronger kind of control
    excess: Estimate  # the one less the other
    separation: Estimate | None  # the direction's held-out AUROC; none for numbers or no labels
    doses: list[Dose]
    samples: list[Sample]

    @property
    def direction(self) -> Any:
        return self._fitted("direction")

    def title(self) -> str:
        return f"Steering {self.provenance.model} along “{self.label}”"

    def blocks(self) -> Iterator[Block]:
        return steer_blocks(self)

    def records(self) -> list[Dose]:
        return self.doses
