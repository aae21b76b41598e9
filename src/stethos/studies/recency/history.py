"""A training history: texts in stages, and the items whose stage is to be read."""

from dataclasses import dataclass
from typing import Any

from stethos.data.ragged import Integers


@dataclass(frozen=True)
class Staged:
    """Items, each with its stage. With several templates, rows go template by template."""

    rows: Any  # token sequences, or activations that came without a model
    stages: Integers
    groups: Integers
    shown: list[str]
    templates: tuple[str, ...] = ("",)

    def __len__(self) -> int:
        return len(self.stages)


@dataclass(frozen=True)
class History:
    names: list[str]  # of the stages, from first to last
    probed: Staged
    trained: Staged | None  # none where the model came trained
    unit: str  # what an item is, in the plural
    reports: Any = None  # for each item, the self-report's question with each of its two answers
    recombined: Any = None  # `probed.rows`, with new names made of the same stage's tokens
