"""What every study returns."""

from typing import Any

from pydantic import BaseModel, ConfigDict

FORMAT = 1


class Record(BaseModel):
    """A part of a result: frozen, and plain JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Verdict(Record):
    code: str
    text: str


class Provenance(Record):
    """What is needed to repeat the run."""

    model: str
    fingerprint: str | None  # of the weights; none for an array
    data: str
    data_hash: str
    settings: dict[str, Any]  # the study's keyword arguments, with what was found filled in
    versions: dict[str, str]


class Result(Record):
    format: int = FORMAT
    study: str
    verdict: Verdict
    notes: list[str] = []  # what a reader should know: rows truncated, conflicting labels...
    provenance: Provenance
