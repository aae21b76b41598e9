"""Edited tokens as new branches of the prefix tree, which attend to the clean pass's keys.

Only a marked token and what follows it are computed again. Variants ride in one pass, as siblings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stethos.data.ragged import Integers, Ragged, runs
from stethos.engine.attention import Tiles, TreeAttention
from stethos.engine.batches import Batch, tree_batch
from stethos.engine.edits import Variant
from stethos.engine.stack import Stack
from stethos.engine.tree import PrefixTree, shared_with_previous


@dataclass(frozen=True)
class Rerun:
    """A pass over copies of tokens, each copy under one variant. Several may share a node."""

    batch: Batch
    tokens: Integers  # of each copy: its place among all the sequences' tokens
    variants: Integers
    nodes: Integers
    twins: Integers  # of each node: the clean pass's node for the same token


class Branches:
    """Some sequences, in prefix order. `clean` is run first, and keeps its keys and values."""

    def __init__(self, stack: Stack, sequences: Ragged, rows: Integers, budget: int) -> None:
        self.stack, self.budget = stack, budget
        self.sequences, self.tokens = sequences.take(rows), sequences.indices(rows)
        tree = PrefixTree.of(self.sequences)
        every = np.arange(len(tree))
        self._kept = TreeAttention(stack.network)
        tiles = Tiles.among(tree, every, every, lambda nodes: nodes, stack.like)
        self.clean = tree_batch(stack, tree, every, self._kept, tiles)
        self.nodes = tree.paths.items

    def reruns(self, variants: Sequence[Variant]) -> Iterator[Rerun]:
        own = self.sequences
        marks = np.concatenate([variant.marks[self.tokens] for variant in variants])
        which, local = np.divmod(np.arange(len(marks)), len(own.items))
        # A marked token gets a name of its own, so that the tree parts there.
        names = np.where(marks > 0, marks * len(variants) + which, 0) * (own.items.max() + 1)
        names = np.unique(names + own.items[local], return_inverse=True)[1]
        copies = Ragged.split(names, np.tile(own.lengths, len(variants)))
        positions = own.positions[local]
        firsts = np.where(marks > 0, positions, copies.lengths[copies.owners])
        firsts = np.minimum.reduceat(firsts, copies.starts)
        if not len(rows := np.flatnonzero(firsts < copies.lengths)):
            return
        shared = np.maximum(firsts[rows], shared_with_previous(copies.take(rows)))
        work = copies.lengths[rows] - shared
        size = work.sum() // max(1, round(work.sum() / self.budget)) + work.max()
        for run in runs(work, size):
            chosen = copies.take(rows[run])
            items = copies.indices(rows[run])
            changed = positions[items] >= firsts[rows[run]][chosen.owners]
            yield self._rerun(PrefixTree.of(chosen), local[items], which[items], changed)

    def _rerun(
        self, tree: PrefixTree, local: Integers, which: Integers, changed: NDArray[np.bool_]
    ) -> Rerun:
        source = np.empty(len(tree), dtype=np.int64)  # a token of each node
        source[tree.paths.items] = local
        new = np.zeros(len(tree), dtype=bool)
        new[tree.paths.items[changed]] = True
        nodes, twins = np.flatnonzero(new), self.nodes[source]
        old = twins[~new]
        numbers = np.where(new, len(old) + new.cumsum(), (~new).cumsum()) - 1
        attention = TreeAttention(self.stack.network)
        attention.past = {
            module: (keys[old], values[old]) for module, (keys, values) in self._kept.past.items()
        }
        tiles = Tiles.among(tree, nodes, nodes[:0], numbers.__getitem__, self.stack.like)
        tree = replace(tree, tokens=self.sequences.items[source])
        return Rerun(
            tree_batch(self.stack, tree, nodes, attention, tiles),
            self.tokens[local[changed]],
            which[changed],
            numbers[tree.paths.items[changed]] - len(old),
            twins[new],
        )


@dataclass(frozen=True)
class Repeats:
    """The plain way, for any model: one batch, run whole for each variant."""

    clean: Batch
    tokens: Integers
    nodes: Integers

    def reruns(self, variants: Sequence[Variant]) -> Iterator[Rerun]:
        twins = np.arange(self.clean.ids.numel())
        for index, variant in enumerate(variants):
            if variant.marks[self.tokens].any():
                which = np.full_like(self.tokens, index)
                yield Rerun(self.clean, self.tokens, which, self.nodes, twins)
