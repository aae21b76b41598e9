"""Which token of the clean text stands for which of the corrupt one, and the map's columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stethos.data.ragged import Integers, Ragged, ranges
from stethos.engine.encoding import Reads
from stethos.errors import InputError
from stethos.stats.measures import Array

MOST_TOKENS = 40  # in a map with a column for each


@dataclass(frozen=True)
class Alignment:
    """Tokens are matched from the end, back to where the two texts first differ.

    Before that a decoder's states are the same in both, and patching would change nothing.
    """

    clean: Ragged
    corrupt: Ragged
    rows: Integers  # of each matched token
    back: Integers  # how far it is from the end: 1 for the last

    @classmethod
    def of(cls, clean: Ragged, corrupt: Ragged, where: Callable[[int], str]) -> Self:
        shorter = np.minimum(clean.lengths, corrupt.lengths)
        counts = np.zeros_like(shorter)
        for row, length in enumerate(shorter):
            differing = np.flatnonzero(clean[row][:length] != corrupt[row][:length])
            if not len(differing) and len(clean[row]) == len(corrupt[row]):
                raise InputError(
                    f"The two texts of {where(row)} have the same tokens. Check --corrupt, or "
                    "remove the row."
                )
            counts[row] = length - max(1, differing[0] if len(differing) else length - 1)
        matched = Ragged.split(ranges(np.ones_like(counts), counts), counts)
        return cls(clean, corrupt, matched.owners, matched.items)

    def reads(self, texts: Ragged) -> Reads:
        places = texts.lengths[self.rows] - self.back
        return Reads(self.rows, places, places + 1, np.zeros_like(places))

    def places(self, texts: Ragged) -> Integers:
        return (texts.starts + texts.lengths)[self.rows] - self.back

    def marks(self, chosen: Array) -> Integers:
        """On the corrupt texts. Mark m is the m-th matched token, counted from 1."""
        marks = np.zeros_like(self.corrupt.items)
        marks[self.places(self.corrupt)[chosen]] = 1 + np.flatnonzero(chosen)
        return marks

    @property
    def is_regular(self) -> bool:
        """Whether all texts have one length, so that a position means the same in each."""
        lengths = np.concatenate([self.clean.lengths, self.corrupt.lengths])
        return bool((lengths == lengths[0]).all() and self.back.max() <= MOST_TOKENS)

    def by_token(self, tokenizer: Any) -> dict[str, Array]:
        """Columns counted from the end, each named by its first row's token."""
        columns, tokens = {}, self.clean.items[self.places(self.clean)]
        for back in range(self.back.max(), 0, -1):
            here = tokens[self.back == back]
            word = tokenizer.decode(here[:1].tolist())
            word = (word.strip() or repr(word)) + " etc." * (len(set(here)) > 1)
            columns[f"{word} ({-back})"] = self.back == back
        return columns

    def by_part(self) -> dict[str, Array]:
        differs = (
            self.clean.items[self.places(self.clean)]
            != self.corrupt.items[self.places(self.corrupt)]
        )
        nearest = np.zeros(len(self.clean), dtype=np.int64)  # the last changed token's distance
        np.maximum.at(nearest, self.rows, self.back)
        np.minimum.at(nearest, self.rows[differs], self.back[differs])
        after, last = nearest[self.rows] - self.back, self.back == 1
        parts = {
            "changed tokens": after <= 0,
            "next token": (after == 1) & ~last,
            "further tokens": (after > 1) & ~last,
            "last token": last,
        }
        return {name: chosen for name, chosen in parts.items() if chosen.any()}
