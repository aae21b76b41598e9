"""The main run: its coach, its losses and its saved model."""

import numpy as np

from stethos.engine.fingerprint import cache_key
from stethos.engine.model import Model
from stethos.engine.training import Recipe, trainable
from stethos.ranks import this_rank
from stethos.studies.recency.presets import Preset
from stethos.studies.recency.request import Request
from stethos.studies.recency.result import Losses
from stethos.studies.recency.schedules import Coach, Phase

_POINTS_OF_A_LOSS = 20


def coach_for(request: Request, base: Model, preset: Preset) -> Coach:
    given = request.given
    recipe = Recipe(preset.learning_rate, preset.optimiser, given["lora"], preset.embeddings)
    return Coach(base, cache_key(base, request.options["cache"]), recipe, given["seed"])


def main_run(request: Request, coach: Coach, stages: list[Phase]) -> tuple[Model, list[Losses]]:
    model, losses = coach.trained(stages)
    if (folder := request.given["save_model"]) and this_rank().leads:
        network = model.borrowed
        # An adapter is saved with its base's name alone, which must then say all about that base.
        named = request.source and not request.options["revision"]
        if coach.recipe.lora and (not named or hasattr(coach.base.borrowed, "peft_config")):
            network = trainable(network, embeddings=True)
        for part in (network, model.tokenizer):
            part.save_pretrained(folder.expanduser())
    return model, [_thinned(phase, steps) for phase, steps in zip(stages, losses, strict=True)]


def _thinned(phase: Phase, steps: list[float]) -> Losses:
    parts = np.array_split(steps, min(len(steps), _POINTS_OF_A_LOSS))
    return Losses(phase=phase.name, values=[part.mean() for part in parts])
