"""The prefix tree of token sequences. In a causal model each node needs computing only once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stethos.data.ragged import Integers, Ragged, ranges


def prefix_order(sequences: Ragged) -> Integers:
    """An order in which sequences with a common prefix are neighbours."""
    keys = sequences.as_bytes()
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


def shared_with_previous(sequences: Ragged) -> Integers:
    """How many leading tokens each sequence has in common with the one before it."""
    starts, lengths = sequences.starts, sequences.lengths
    shared = np.minimum(lengths[1:], lengths[:-1])
    these, previous = ranges(starts[1:], shared), ranges(starts[:-1], shared)
    pairs = Ragged.split(these, shared)
    differs = np.flatnonzero(sequences.items[these] != sequences.items[previous])
    np.minimum.at(shared, pairs.owners[differs], pairs.positions[differs])
    return np.concatenate([[0], shared])


def in_work_order(sequences: Ragged, rows: Integers, *, causal: bool) -> tuple[Integers, Integers]:
    """The rows in the order that batches best, and the tokens that each then adds."""
    if not causal:
        rows = rows[np.argsort(sequences.lengths[rows], kind="stable")]
        return rows, sequences.lengths[rows]
    rows = rows[prefix_order(sequences.take(rows))]
    return rows, sequences.lengths[rows] - shared_with_previous(sequences.take(rows))


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are in depth-first order, so node k's subtree is the nodes from k up to ends[k]."""

    tokens: Integers
    depths: Integers
    ends: Integers
    paths: Ragged  # the node of each token of each sequence
    through: Integers  # for each node, a sequence that passes through it

    @classmethod
    def of(cls, sequences: Ragged) -> Self:
        order = prefix_order(sequences)
        ordered = sequences.take(order)
        rows, depths = ordered.owners, ordered.positions
        new = depths >= shared_with_previous(ordered)[rows]
        made = np.cumsum(new, dtype=np.int64)
        # A token that is not new has the node of the latest new token at its depth.
        by_depth = np.argsort(depths, kind="stable")
        latest = np.maximum.accumulate(np.where(new[by_depth], np.arange(len(new)), 0))
        nodes = np.empty_like(made)
        nodes[by_depth] = made[by_depth[latest]] - 1
        ends = np.zeros(made[-1], dtype=np.int64)
        np.maximum.at(ends, nodes, made[ordered.starts + ordered.lengths - 1][rows])
        paths = Ragged.split(nodes, ordered.lengths).take(np.argsort(order))
        return cls(ordered.items[new], depths[new], ends, paths, order[rows[new]])

    def __len__(self) -> int:
        return len(self.tokens)

    def ancestors(self, nodes: Integers) -> Integers:
        """A row for each node, from the root down, padded with -1."""
        steps = np.arange(self.depths[nodes].max())
        real = steps < self.depths[nodes, None]
        places = self.paths.starts[self.through[nodes], None] + steps * real
        return np.where(real, self.paths.items[places], -1)
