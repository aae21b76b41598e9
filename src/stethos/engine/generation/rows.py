"""A sample while it is being written."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from stethos.engine.generation.contract import Draw, Ending, Sample


class Spelling:
    """The text that tokens add to what precedes them."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Some tokenizers drop the space of a first token, so a word goes before it.
        self._word = tokenizer.encode("a", add_special_tokens=False)
        self._skipped = len(self._decoded(self._word))
        self._known: dict[tuple[int, ...], str] = {}

    def __call__(self, tokens: tuple[int, ...]) -> str:
        if tokens not in self._known:
            self._known[tokens] = self._decoded([*self._word, *tokens])[self._skipped :]
        return self._known[tokens]

    def _decoded(self, ids: list[int]) -> str:
        return self._tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )


@dataclass
class Row:
    place: int  # among the draws
    draw: Draw
    prompt: list[int]
    given: list[int] | None
    room: int  # the most tokens to write
    spelling: Spelling
    ends: frozenset[int]
    fresh: bool  # whether the text starts anew, as an encoder-decoder's does
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    text: str = ""
    unspelled: tuple[int, ...] = ()  # the first tokens of a character that takes several
    ending: Ending | None = None

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.draw.seed)

    def add(self, token: int, logprob: float) -> None:
        if token in self.ends and self.given is None:
            self.ending = "end"
            return
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.unspelled += (token,)
        piece = self.spelling(self.unspelled)
        if piece.endswith("\ufffd"):
            whole = piece.rstrip("\ufffd")
            piece = ""
        else:
            whole = piece = piece.lstrip(" ") if self.fresh and not self.text else piece
            self.unspelled = ()
        if any(stop in self.text[-len(stop) :] + whole for stop in self.draw.stop):
            self.ending = "stop"
        elif len(self.tokens) == self.room:
            self.ending = "end" if self.given else "length"
        self.pieces.append(piece)
        self.text += piece

    def sample(self) -> Sample:
        if not np.isfinite(self.logprobs).all():
            return Sample(None, error="the model's output is not finite (try --dtype float32)")
        pieces = [*self.pieces]
        if self.unspelled:
            pieces[-1] += self.spelling(self.unspelled)
        whole = Sample("".join(pieces), self.tokens, self.logprobs, pieces, self.ending)
        return whole.cut(self.draw.stop)
