"""Decoding through the model's own cache, for encoder-decoders and whatever cannot take the tree.

The prompts of a batch are of one length, so nothing is padded.
"""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.engine.stack import Stack

_CACHE_NAMES = ("cache", "cache_params", "past_key_values")  # by model and version


class PlainDecoder:
    def __init__(self, stack: Stack, network: Any, *, caches: bool) -> None:
        self._device, self._network, self._caches = stack.like.device, network, caches
        names = inspect.signature(network.forward).parameters
        self._cache_name = next(filter(names.__contains__, _CACHE_NAMES), _CACHE_NAMES[-1])
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in names else {}
        self._cache: Any = None
        self._ids = torch.empty(0)
        self._encoded: Tensor | None = None

    def start(self, prompts: Ragged, room: int) -> Tensor:
        self._cache = None
        self._ids = torch.from_numpy(prompts.items).view(len(prompts), -1).to(self._device)
        if self._network.config.is_encoder_decoder:
            self._encoded = self._network.get_encoder()(input_ids=self._ids)[0]
            self._ids = self._ids.new_tensor([self._opening()] * len(prompts))
        return self._forward()

    def step(self, parents: Integers, tokens: Integers) -> Tensor:
        index, new = torch.from_numpy(np.stack([parents, tokens])).to(self._device)
        if not np.array_equal(parents, np.arange(len(self._ids))):
            self._encoded = None if self._encoded is None else self._encoded[index]
            if self._cache is not None:
                self._cache.reorder_cache(index)
        self._ids = torch.cat([self._ids[index], new[:, None]], dim=1)
        return self._forward()

    def _opening(self) -> list[int]:
        settings, config = self._network.generation_config, self._network.config
        starts = settings.decoder_start_token_id, settings.bos_token_id, config.pad_token_id
        start = next(token for token in starts if token is not None)
        return [token for token in (start, settings.forced_bos_token_id) if token is not None]

    def _forward(self) -> Tensor:
        ids = self._ids if self._cache is None else self._ids[:, -1:]
        inputs: dict[str, Any] = {"input_ids": ids}
        if self._encoded is not None:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": (self._encoded,)}
        if self._cache is not None:
            inputs[self._cache_name] = self._cache
        output = self._network(**inputs, **self._options, use_cache=self._caches)
        caches = (output[name] for name in _CACHE_NAMES if name in output)
        self._cache = next(caches, None) if self._caches else None
        return output.logits[:, -1]


def can_cache(stack: Stack, network: Any) -> bool:
    """Whether the model's cache can be forked and reordered. If not, each step starts afresh."""
    key = f"cache in {stack.like.dtype}"
    if key not in stack.model.learned:
        ids = stack.sample_ids(11)

        def logits(caches: bool) -> Tensor:
            decoder = PlainDecoder(stack, network, caches=caches)
            decoder.start(Ragged.of([ids[:3], ids[3:6]]), 5)
            decoder.step(np.array([0, 1, 1]), np.array(ids[6:9]))
            return decoder.step(np.array([1, 2]), np.array(ids[9:])).float()

        plain, tolerance = logits(False), 5e-4 if stack.like.element_size() >= 4 else 5e-2
        try:
            agrees = bool((logits(True) - plain).norm() <= tolerance * plain.norm())
        except Exception:  # whatever a model makes of a forked cache, it can do without one
            agrees = False
        stack.model.learned[key] = agrees
    return stack.model.learned[key]
