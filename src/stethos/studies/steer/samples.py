"""Text that the model writes with the direction taken away, left alone and added."""

from collections.abc import Sequence

import torch
from transformers import GenerationConfig

from stethos.data.ragged import Ragged
from stethos.engine.editing import editing
from stethos.engine.edits import Edit
from stethos.engine.kernels import fast_kernels
from stethos.engine.model import Model
from stethos.engine.stack import Stack
from stethos.engine.taps import evaluating


def generated(model: Model, texts: Ragged, edits: Sequence[Edit], tokens: int) -> list[str]:
    """From the model's own `generate`, with these edits at every token."""
    network, tokenizer = model.borrowed, model.tokenizer
    tokens = min(tokens, model.context() // 2)
    rows = [torch.from_numpy(texts[row][tokens - model.context() :]) for row in range(len(texts))]
    filler = tokenizer.pad_token_id or tokenizer.eos_token_id or 0

    def padded(parts: list[torch.Tensor], value: int) -> torch.Tensor:
        return torch.nn.utils.rnn.pad_sequence(parts, True, value, "left").to(network.device)

    ids, mask = padded(rows, filler), padded([*map(torch.ones_like, rows)], 0)
    settings = GenerationConfig(max_new_tokens=tokens, do_sample=False, pad_token_id=filler)
    with editing(model, edits), evaluating(network), fast_kernels(Stack.of(model).holder, 0):
        written = network.generate(input_ids=ids, attention_mask=mask, generation_config=settings)
    return tokenizer.batch_decode(written[:, ids.shape[1] :], skip_special_tokens=True)
