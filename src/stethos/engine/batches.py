"""Laying token sequences out for forward passes: as a prefix tree, or padded by length."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.engine.attention import Tiles, TreeAttention
from stethos.engine.stack import Stack
from stethos.engine.taps import Tap, read_taps
from stethos.engine.tree import PrefixTree
from stethos.errors import InputError

# Whether the pass under way is one of ours, whose inputs do not show where each text ends.
laid_out = ContextVar("laid_out", default=False)


@dataclass(frozen=True)
class Batch:
    """One forward pass, which computes the nodes from `start` to `stop`."""

    stack: Stack
    start: int
    ids: Tensor
    inputs: dict[str, Any]
    context: Callable[[], AbstractContextManager[None]] = field(default=nullcontext)

    @property
    def stop(self) -> int:
        return self.start + (len(self.ids) if self.stack.answers else self.ids.numel())

    def forward(self) -> Any:
        with ExitStack() as stack:
            stack.callback(laid_out.reset, laid_out.set(True))
            stack.enter_context(self.context())
            return self.stack.forward(self.ids, **self.inputs)

    def read(self, taps: Sequence[Tap], read: Callable[[int, Tensor], None]) -> None:
        """Call read(index of the tap, states as [nodes, width]) for each tap."""
        read_taps(self.forward, taps, lambda index, states: read(index, self.by_node(states)))

    def by_node(self, states: Tensor) -> Tensor:
        nodes = self.stop - self.start
        if states.shape[:2] == self.ids.shape and not self.stack.answers:
            return states.flatten(0, 1).flatten(1)
        if states.ndim == 4 and states.shape[1:3] == self.ids.shape:  # parallel residual streams
            return states.movedim(0, 2).flatten(0, 1).flatten(1)
        flat = states.flatten(0, -2)
        # Some encoders pad a text further by themselves.
        padded = len(flat) > nodes and len(self.ids) == 1 and not self.stack.model.causal
        if len(flat) != nodes and not (padded and states.ndim == 3):
            raise InputError(
                f"This site gives states of shape {list(states.shape)}, not one for each of "
                f"{nodes} tokens. Name another with --site."
            )
        return flat[:nodes]


@dataclass(frozen=True)
class Plan:
    """The forward passes for some sequences, to be run once and in order."""

    nodes: Ragged  # which node holds the state of each token of each sequence
    batches: Iterator[Batch]


def tree_plan(stack: Stack, tree: PrefixTree, budget: int) -> Plan:
    """Stretches of the tree, of about `budget` nodes each."""

    def batches() -> Iterator[Batch]:
        attention = TreeAttention(stack.network)
        size = -(-len(tree) // max(1, round(len(tree) / budget)))
        size += -size % 32
        for start in range(0, len(tree), size):
            stop = min(start + size, len(tree))
            tiles = Tiles.of(tree, start, stop, stack.like)
            yield tree_batch(stack, tree, np.arange(start, stop), attention, tiles, start)

    return Plan(tree.paths, batches())


def tree_batch(
    stack: Stack,
    tree: PrefixTree,
    nodes: Integers,
    attention: TreeAttention,
    tiles: Tiles,
    start: int = 0,
) -> Batch:
    ids, depths = (_on(stack, part[None, nodes]) for part in (tree.tokens, tree.depths))
    return Batch(stack, start, ids, {"position_ids": depths}, partial(attention.over, tiles))


def padded_plan(stack: Stack, sequences: Ragged, budget: int, *, masked: bool = True) -> Plan:
    """Sequences of like length together, padded on the right so that positions do not move."""
    order = np.argsort(-sequences.lengths, kind="stable")
    groups = [order[run] for run in _alike(sequences.lengths[order], budget)]
    firsts = np.empty(len(sequences), dtype=np.int64)  # each sequence's first node
    start = 0
    for rows in groups:
        step = 1 if stack.answers else sequences.lengths[rows[0]]
        firsts[rows] = start + step * np.arange(len(rows))
        start += step * len(rows)

    def batches() -> Iterator[Batch]:
        for rows in groups:
            real = np.arange(sequences.lengths[rows[0]]) < sequences.lengths[rows, None]
            ids = np.full(real.shape, stack.model.tokenizer.pad_token_id or 0)
            ids[ids >= stack.model.vocabulary] = 0
            ids[real] = sequences.items[sequences.indices(rows)]
            # In a causal model no real token can see the padding, and no mask is the fast kernel.
            inputs = {"attention_mask": _on(stack, real if masked else real | True)}
            yield Batch(stack, int(firsts[rows[0]]), _on(stack, ids), inputs)

    nodes = firsts[sequences.owners] + (0 if stack.answers else sequences.positions)
    return Plan(Ragged.split(nodes, sequences.lengths), batches())


def _alike(lengths: Integers, budget: int) -> Iterator[slice]:
    """Runs of falling lengths that fit the budget, and waste a twentieth of it at most."""
    start = 0
    while start < len(lengths):
        longest = lengths[start]
        padding = np.cumsum(longest - lengths[start : start + max(1, budget // longest)])
        stop = start + int(np.searchsorted(padding, budget // 20, "right"))
        yield slice(start, stop)
        start = stop


def _on(stack: Stack, array: np.ndarray[Any, Any]) -> Tensor:
    return torch.from_numpy(array).to(stack.like.device, torch.long, non_blocking=True)
