"""What an edit is, and how one forward pass takes it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged, ranges
from stethos.engine.batches import Batch
from stethos.engine.encoding import Reads
from stethos.engine.sites import taps_at
from stethos.engine.stack import Stack
from stethos.engine.taps import Tap, change_tap, select
from stethos.errors import InputError

Change = Callable[[Tensor], Tensor]  # of states as [tokens, width], each on its own


@dataclass(frozen=True, eq=False)
class Edit:
    """A function of the states, or a table from which mark m puts row m - 1 in their place."""

    layer: int
    change: Change | Tensor
    site: str = "block"


@dataclass(frozen=True, eq=False)
class Variant:
    """The model with some edits. `marks` has a number for every token, and 0 leaves it alone."""

    edits: Sequence[Edit]
    marks: Integers


def marked(sequences: Ragged, reads: Reads | None = None, *, first: int = 1) -> Integers:
    """Marks on the tokens of these reads, or else on every token from position `first`."""
    if reads is None:
        return (sequences.positions >= first).astype(np.int64)
    marks = np.zeros_like(sequences.items)
    marks[ranges(sequences.starts[reads.rows] + reads.starts, reads.stops - reads.starts)] = 1
    return marks


def adding(vector: Tensor) -> Change:
    return lambda states: states + vector.to(states)


@dataclass(frozen=True)
class Place:
    tap: Tap
    after: int  # a pass that resumes from this layer still comes through here


class Places:
    """Finds each site's taps once."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._taps: dict[str, list[Tap]] = {}

    def taps(self, site: str) -> list[Tap]:
        if site not in self._taps:
            self._taps[site] = taps_at(self.stack, site)
        return self._taps[site]

    def at(self, layer: int, site: str = "block") -> Place:
        (tap,) = select(self.taps(site), [layer])
        if site == "block":
            return Place(tap, tap.layer)
        holders = (n for n, block in enumerate(self.stack.blocks) if tap.module in block.modules())
        return Place(tap, next(holders, 0))

    def of(self, edit: Edit) -> Place:
        return self.at(edit.layer, edit.site)


Target = tuple[Edit, Integers, Integers]  # an edit, a batch's nodes that take it, and their marks


@contextmanager
def applied(batch: Batch, places: Places, targets: Sequence[Target]) -> Iterator[None]:
    """The edits, for one forward pass of this batch."""
    by_tap: dict[Tap, list[Target]] = {}
    for target in targets:
        if len(target[1]):
            by_tap.setdefault(places.of(target[0]).tap, []).append(target)
    with ExitStack() as stack:
        for tap, here in by_tap.items():
            stack.enter_context(change_tap(tap, partial(_changed, batch, here)))
        yield


def _changed(batch: Batch, targets: list[Target], states: Tensor) -> Tensor:
    states = states.clone(memory_format=torch.contiguous_format)
    flat = batch.by_node(states)
    if flat.data_ptr() != states.data_ptr():
        raise InputError("This model keeps several states for each token, which cannot be edited.")
    for edit, nodes, marks in targets:
        index, change = torch.from_numpy(nodes).to(flat.device), edit.change
        new = change[marks - 1] if isinstance(change, Tensor) else change(flat[index])
        flat.index_copy_(0, index, new.to(flat))
    return states
