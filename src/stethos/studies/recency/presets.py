"""Sizes and recipes."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Preset:
    style: str
    entities: int
    epochs: int
    batch: int
    learning_rate: float
    optimiser: Literal["adamw", "adafactor"]
    embeddings: bool  # whether they are trained
    together: bool  # an entity's samples share a batch, and so the work on its name
    mixed_control: bool


PRESETS = {
    "cpu": Preset("brief", 1200, 16, 400, 6e-4, "adamw", False, True, False),
    "gpu": Preset("brief", 6000, 16, 400, 6e-4, "adamw", False, True, True),
    "paper": Preset("synthetic", 16000, 5, 256, 5e-5, "adafactor", True, False, True),
}
