"""From a request to the opened models, the recipe and the history."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from stethos.errors import InputError
from stethos.store.activations import Activations
from stethos.studies.recency.entities import invent
from stethos.studies.recency.history import History, Staged
from stethos.studies.recency.own import Own
from stethos.studies.recency.presets import PRESETS, Preset
from stethos.studies.recency.request import Request
from stethos.studies.recency.wording import STYLES
from stethos.workflows.options import ReadOptions
from stethos.workflows.reading import encode_prompts, loaded, refuse_reading_options


def decoder(model: Any, options: ReadOptions) -> Any:
    """The loaded model. Activations, or none, come back as they are."""
    if isinstance(model, Activations):
        refuse_reading_options(model, options)
    if model is None or isinstance(model, Activations):
        return model
    if not (opened := loaded(model, options)).causal:
        raise InputError(f"{opened.name} is not a decoder. Give one, or its activations.")
    return opened


def preset_for(request: Request, device: torch.device) -> tuple[str, Preset]:
    """Its name, and its values with the user's in their place."""
    given = request.given
    name = given["preset"] or ("gpu" if device.type == "cuda" else "cpu")
    changes = {f.name: v for f in fields(Preset) if (v := given.get(f.name)) is not None}
    if request.data:  # the user's groups may be larger than a batch
        changes["together"] = False
    return name, replace(PRESETS[name], **changes)


def history_for(request: Request, model: Any, preset: Preset, notes: list[str]) -> History:
    data, given = request.data, request.given
    if data is None:
        sizes = preset.entities, given["stages"] or 2
        random = np.random.default_rng([given["seed"], 1])
        return invent(model, STYLES[preset.style], *sizes, given["level"], random)
    staged = _staged(request, model, data, notes)
    probed = _staged(request, model, request.test, notes) if request.test else staged
    unit = "texts" if data.examples.prompts else "rows"
    return History(data.names, probed, staged if request.trains else None, unit)


def _staged(request: Request, model: Any, own: Own, notes: list[str]) -> Staged:
    rows, shown = None, list(map(own.examples.shown, range(len(own.stages))))
    notes += own.examples.table.notes
    if not isinstance(model, Activations):
        encoded = encode_prompts(model, own.examples, request.options)
        rows = encoded.sequences
        notes += encoded.notes
        if request.trains and rows.lengths.min() < 2:
            where = own.examples.table.where(int(rows.lengths.argmin()))
            raise InputError(f"The text of {where} is one token, so it teaches nothing.")
    return Staged(rows, own.stages, own.groups, shown)
