"""Running a small encoder over many texts, in batches of like length."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from stethos.data.ragged import runs
from stethos.engine.kernels import fast_kernels
from stethos.engine.model import Model
from stethos.engine.taps import evaluating
from stethos.notices import progress

_TOKENS_AT_ONCE = {True: 2048, False: 32768}  # on a CPU, and elsewhere


def encoded_batches(
    model: Model, network: Any, columns: list[list[str]], limit: int, description: str
) -> Iterator[tuple[list[int], Any, Any]]:
    """Rows, their attention mask and the network's output. `columns` holds texts, or pairs."""
    whole = [[text.encode(errors="replace").decode() for text in texts] for texts in columns]
    tokens = model.tokenizer(*whole, truncation=True, max_length=limit, return_attention_mask=True)
    lengths = np.array([len(ids) for ids in tokens["input_ids"]])
    order = np.argsort(lengths, kind="stable")
    padding = {"input_ids": model.tokenizer.pad_token_id or 0}
    like = next(network.parameters())
    with (
        evaluating(network),
        fast_kernels(network, int(lengths.sum())),
        progress(description, len(order), "text") as bar,
    ):
        for run in runs(lengths[order], _TOKENS_AT_ONCE[like.is_cpu]):
            rows, longest = order[run].tolist(), lengths[order[run]].max()
            inputs = {
                name: torch.tensor(
                    [lists[r] + [padding.get(name, 0)] * (longest - lengths[r]) for r in rows],
                    device=like.device,
                )
                for name, lists in tokens.items()
            }
            yield rows, inputs["attention_mask"], network(**inputs)
            bar.update(len(rows))
