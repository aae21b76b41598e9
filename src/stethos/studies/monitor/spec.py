"""What `monitor.json` holds, and where a folder keeps its monitors. Nothing here needs torch."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError

from stethos.errors import InputError
from stethos.reports.result import Record
from stethos.stats.calibration import Calibration
from stethos.stats.estimate import Estimate
from stethos.store.keys import digest

FORMAT = 1
SPEC, TENSORS = "monitor.json", "monitor.safetensors"
VERIFIED = "verified"  # holds a folder for each model that `verify` passed

Share = Annotated[float, Field(gt=0, lt=1)]
# What the model was given: plain texts, chats that await a reply, chats that end in one, or both.
Form = Literal["text", "prompt", "dialogue", "chat"]


class Identity(Record):
    """The model that a monitor belongs to, and how it was loaded."""

    name: str
    fingerprint: str  # of the weights, in their dtype
    tokenizer: str  # a hash of its vocabulary, rules and chat template
    dtype: str
    revision: str | None
    blocks: str | None


class Framing(Record):
    """The options that turn a row into the tokens that are read."""

    text: str
    template: str | None
    chat: bool
    system: str | None
    tools: str | None
    start_token: bool
    truncate: bool
    max_tokens: int | None
    pool: Literal["last", "first", "mean"]
    turn: Literal["prompt", "user", "assistant", "system", "tool"] | None
    span: str | None
    site: str


class Reading(Record):
    framing: Framing
    columns: list[str]  # that the framing takes from, besides the text
    form: Form
    lists: bool  # whether the texts were lists, of messages or of words
    window: Annotated[int, Field(ge=1)] | None  # of a live monitor's running average, in tokens


class Goal(Record):
    """A bound on false alarms, or else the two costs."""

    max_fpr: Share | None
    false_alarm_cost: float | None
    miss_cost: float | None
    base_rate: Share


class Lesson(Record):
    """All that is needed to fit the monitor again, but for the model and the rows."""

    label: str
    group: str | None
    classes: list[str]  # the positive one last
    layers: list[int] | None
    goal: Goal
    seed: int

    def alarm(self) -> str:
        """What is flagged. The column's name alone would not say which of its classes."""
        return f"“{self.label} = {self.classes[-1]}”"


class Spec(Record):
    format: int = FORMAT
    model: Identity
    reading: Reading
    lesson: Lesson
    layer: int
    threshold: float
    calibration: Calibration
    farthest: float  # the distance from the fitted states beyond which an input is unfamiliar
    longest: int  # the most tokens read in a held-out negative
    recall: Estimate
    fpr: Estimate
    tensors: str  # the hash of that file, which ties the two together

    @classmethod
    def read(cls, dir: Any) -> Self:
        path = folder_of(dir) / SPEC
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > FORMAT:
                raise InputError(f"{path} is of a newer format. Upgrade stethos.")
            return cls.model_validate(content)
        except InputError:
            raise
        except OSError:
            raise InputError(
                f"There is no monitor in {dir}. Make one with `stethos monitor fit --out {dir}`."
            ) from None
        except (ValidationError, ValueError, TypeError, KeyError, RecursionError):
            raise InputError(f"{path} is damaged. Fit the monitor again.") from None

    def is_for(self, model: Identity) -> bool:
        return _key(self.model) == _key(model)

    def verified_folder(self, dir: Any, model: Identity) -> Path:
        """Named after this monitor too, so that fitting again leaves no stale approval."""
        return folder_of(dir) / VERIFIED / digest([self.model_dump(), _key(model)])[:16]


def _key(model: Identity) -> tuple[str, str, str | None]:
    return model.fingerprint, model.tokenizer, model.blocks


def folder_of(dir: Any) -> Path:
    if not isinstance(dir, str | os.PathLike):
        raise InputError(f"A saved monitor is a folder, not {type(dir).__name__}.")
    return Path(os.path.expanduser(dir))  # noqa: PTH111 (pathlib raises on "~name")
