"""Writing rows together. Rows that agree so far are one branch, and finished rows drop out."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.data.splits import numbered
from stethos.engine.generation.drawing import draw_tokens
from stethos.engine.generation.rows import Row

_LOGITS_AT_ONCE = {True: 1 << 20, False: 1 << 26}  # on a CPU, few enough to stay in its cache


class Decoder(Protocol):
    """Each call gives the next token's logits, as [branches, vocabulary]."""

    def start(self, prompts: Ragged, room: int) -> Tensor:
        """A branch for each prompt. At most `room` tokens will follow, over all branches."""

    def step(self, parents: Integers, tokens: Integers) -> Tensor:
        """New branches, each an old one and a token more. `parents` is in ascending order."""


def write_rows(decoder: Decoder, rows: Sequence[Row]) -> Iterator[Row]:
    """Each row, as soon as it has ended."""
    prompts = [tuple(row.prompt) for row in rows]
    branches = numbered(prompts)
    logits = decoder.start(Ragged.of(list(dict.fromkeys(prompts))), sum(row.room for row in rows))
    while True:
        tokens, logprobs = _next_tokens(logits.float(), branches, rows)
        for row, token, logprob in zip(rows, tokens.tolist(), logprobs, strict=True):
            row.add(token, logprob)
        yield from (row for row in rows if row.ending)
        going = np.flatnonzero([not row.ending for row in rows])
        if not len(going):
            return
        rows, size = [rows[index] for index in going.tolist()], logits.shape[1]
        pairs, branches = np.unique(branches[going] * size + tokens[going], return_inverse=True)
        del logits
        logits = decoder.step(*np.divmod(pairs, size))


def _next_tokens(
    logits: Tensor, branches: Integers, rows: Sequence[Row]
) -> tuple[Integers, list[float]]:
    index = torch.from_numpy(branches).to(logits.device)
    step = max(1, _LOGITS_AT_ONCE[logits.is_cpu] // logits.shape[1])
    given = index.new_tensor([row.given[len(row.tokens)] if row.given else -1 for row in rows])
    tokens = torch.where(given < 0, logits.argmax(1)[index], given)
    drawn = [at for at, row in enumerate(rows) if row.draw.temperature and not row.given]
    for start in range(0, len(drawn), step):
        some = drawn[start : start + step]
        heats, randoms = (
            [rows[at].draw.temperature for at in some],
            [rows[at].random for at in some],
        )
        tokens[some] = draw_tokens(logits[index[some]], heats, randoms)
    totals = torch.cat([part.logsumexp(1) for part in logits.split(step)])
    return tokens.cpu().numpy(), (logits[index, tokens] - totals[index]).tolist()
