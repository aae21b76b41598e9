"""Lists of unequal length, kept in one array."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """range(start, start + length) for each pair, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(lengths.sum())


def runs(costs: Integers, budget: int) -> Iterator[slice]:
    """Consecutive runs of items, each within the budget or else a single item."""
    total = np.concatenate([[0], np.cumsum(costs)])
    start = 0
    while start < len(costs):
        stop = max(start + 1, int(np.searchsorted(total, total[start] + budget, "right")) - 1)
        yield slice(start, stop)
        start = stop


@dataclass(frozen=True)
class Ragged:
    """List i is items[starts[i] : starts[i] + lengths[i]]."""

    items: Integers
    starts: Integers
    lengths: Integers

    @classmethod
    def split(cls, items: Integers, lengths: Integers) -> Self:
        return cls(items, np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> Self:
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return cls.split(np.fromiter(chain.from_iterable(lists), np.int64), lengths)

    @classmethod
    def join(cls, parts: Iterable["Ragged"]) -> Self:
        items, lengths = zip(*((part.items, part.lengths) for part in parts), strict=True)
        return cls.split(np.concatenate(items), np.concatenate(lengths))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> Integers:
        return self.items[self.starts[row] : self.starts[row] + self.lengths[row]]

    @property
    def owners(self) -> Integers:
        """The list that each item is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Integers:
        """Each item's place in its list."""
        return ranges(np.zeros_like(self.lengths), self.lengths)

    def indices(self, rows: Integers) -> Integers:
        """Where the items of these lists are."""
        return ranges(self.starts[rows], self.lengths[rows])

    def take(self, rows: Integers) -> Self:
        return self.split(self.items[self.indices(rows)], self.lengths[rows])

    def as_bytes(self) -> list[bytes]:
        """Each list as bytes, which sort so that lists with a common beginning are neighbours."""
        narrow = self.items.astype(np.int32)
        buffer, size = narrow.tobytes(), narrow.strides[0]
        bounds = zip(self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True)
        return [buffer[start * size : stop * size] for start, stop in bounds]
