"""Drawing tokens so that a row's luck is its own."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def draw_tokens(
    logits: Tensor, temperatures: Sequence[float], randoms: Sequence[np.random.Generator]
) -> Tensor:
    """A token for each row of logits, which are overwritten.

    A block of the vocabulary is drawn, then a token in it, each by the Gumbel-max trick. That takes
    few random numbers, and the rounding that differs between batches matters only at a near tie.
    With one number and a cumulative sum, it would move every boundary in the vocabulary.
    """
    rows, size = logits.shape
    side = math.isqrt(size - 1) + 1
    noise = np.stack([random.gumbel(size=(2, side)) for random in randoms]).astype(np.float32)
    for_block, for_token = torch.from_numpy(noise).to(logits.device).unbind(1)
    heat = logits.new_tensor(temperatures).clamp_(min=1e-30)[:, None]
    logits = logits.sub_(logits.amax(1, keepdim=True)).div_(heat)
    square = torch.nn.functional.pad(logits, (0, side**2 - size), value=-math.inf)
    square = square.view(rows, side, side)
    blocks = (square.logsumexp(2) + for_block).argmax(1)
    inside = square[torch.arange(rows, device=logits.device), blocks]
    return blocks * side + (inside + for_token).argmax(1)
