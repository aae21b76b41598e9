"""Weights at the end of a stage of training, kept so that a run can resume."""

import json
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from stethos.notices import notify
from stethos.store import cache


def keep(path: Path, weights: dict[str, Tensor], losses: list[list[float]]) -> None:
    tensors = {name: weight.detach().cpu().contiguous() for name, weight in weights.items()}
    history = json.dumps(losses)
    try:
        with cache.writing(path) as partial:
            save_file(tensors, partial, {"losses": history, "hash": _hash(tensors, history)})
    except (OSError, SafetensorError) as error:
        notify(f"This stage could not be saved, so another run would train it again: {error}")


def kept(path: Path) -> tuple[dict[str, Tensor], list[list[float]]] | None:
    """The weights and the losses so far, unless the file is missing or damaged."""
    try:
        with safe_open(path, "pt") as file:
            about = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError):
        return None
    if about.get("hash") != _hash(tensors, about.get("losses", "")):
        return None
    cache.mark_used(path)
    return tensors, json.loads(about["losses"])


def _hash(tensors: dict[str, Tensor], history: str) -> str:
    hasher = xxhash.xxh3_128(history.encode())
    for name in sorted(tensors):
        hasher.update(name.encode())
        hasher.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()
