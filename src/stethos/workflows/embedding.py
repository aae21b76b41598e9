"""Sentence embeddings, from a local model as its makers pool it, or from a server."""

import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stethos.engine.endpoints.address import endpoint_of
from stethos.errors import InputError
from stethos.stats.measures import Array

_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "mean_sqrt_len_tokens": "mean"}
_POOLINGS |= {"max_tokens": "max"}


class Embedder:
    def __init__(self, model: Any, *, cache: bool, device: str | None = None) -> None:
        self.connection, self._cache = None, cache
        if endpoint := endpoint_of(model):
            from stethos.engine.endpoints.connection import Connection

            self.name, self.connection = str(endpoint), Connection(endpoint)
            return
        from stethos.engine.loading import load

        self._model = load(model, device=device)
        self.name = self._model.name
        self._pooling, self._limit = _recipe(self._model.config.name_or_path)
        self._lock = threading.Lock()

    def cosines(self, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        """None where a text is empty, or the server failed on it."""
        texts = list(dict.fromkeys(text for pair in pairs for text in pair if text.strip()))
        vectors = zip(texts, self._vectors(texts) if texts else (), strict=True)
        units = {
            text: np.divide(vector, norm, dtype=np.float32)
            for text, vector in vectors
            if vector is not None and 0 < (norm := np.linalg.norm(vector)) < np.inf
        }
        return [float(units[a] @ units[b]) if a in units and b in units else None for a, b in pairs]

    def _vectors(self, texts: list[str]) -> Sequence[Array | None]:
        if self.connection:
            from stethos.engine.endpoints.embeddings import embeddings

            return embeddings(self.connection, texts, cache=self._cache)
        from stethos.workflows.encoders import encoded_batches

        model, found = self._model, dict[int, Array]()
        network = model.borrowed
        two_parts = getattr(model.config, "is_encoder_decoder", False)
        network = network.get_encoder() if two_parts else network.base_model
        limit = min(model.context(self._limit), 8192)
        with self._lock:
            for rows, mask, output in encoded_batches(model, network, [texts], limit, "Embedding"):
                pooled = _pooled(output[0].float(), mask, self._pooling)
                found.update(zip(rows, pooled.cpu().numpy(), strict=True))
        return [found[row] for row in range(len(texts))]


def _pooled(states: Any, mask: Any, pooling: str) -> Any:
    """A sum serves for a mean, since only directions are compared."""
    if pooling in ("cls", "lasttoken"):
        return states[range(len(states)), (mask.sum(1) - 1) * (pooling == "lasttoken")]
    padding = mask[:, :, None] == 0
    if pooling == "max":
        return states.masked_fill(padding, -np.inf).amax(1)
    return states.masked_fill(padding, 0).sum(1)


def _recipe(name: str) -> tuple[str, int | None]:
    """The pooling and the most tokens that sentence-transformers would use, or else the mean."""
    steps = {m["type"].rpartition(".")[2]: m["path"] for m in _json(name, "modules.json") or ()}
    settings = _json(name, f"{steps['Pooling']}/config.json") if "Pooling" in steps else None
    flags = [
        key.removeprefix("pooling_mode_") for key, on in (settings or {}).items() if on is True
    ]
    modes = [_POOLINGS.get(flag, flag) for flag in flags if flag != "include_prompt"]
    pooling = str((settings or {}).get("pooling_mode") or " and ".join(modes) or "mean")
    unknown = steps.keys() - {"Transformer", "Pooling", "Normalize"}
    if unknown or pooling not in ("cls", "mean", "max", "lasttoken"):
        raise InputError(
            f"The embedder {name} has a step that is not supported ({min(unknown or [pooling])})."
            " Choose another with --embedder, or serve it as an endpoint."
        )
    limit = steps and (_json(name, "sentence_bert_config.json") or {}).get("max_seq_length")
    return pooling, limit or None


def _json(name: str, file: str) -> Any:
    from huggingface_hub import errors, hf_hub_download

    try:
        local = name and Path(name).is_dir()
        path = Path(name, file) if local else Path(hf_hub_download(name, file))
        return json.loads(path.read_bytes())
    except (FileNotFoundError, errors.EntryNotFoundError, errors.HFValidationError):
        return None
