"""Capture: every layer's pooled states in one pass, computing no token twice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged, ranges, runs
from stethos.engine.encoding import Encoded
from stethos.engine.kernels import fast_kernels
from stethos.engine.model import Model
from stethos.engine.planning import plan, token_budget
from stethos.engine.pooling import Pooling
from stethos.engine.pruning import pruned
from stethos.engine.shrinking import shrinking
from stethos.engine.sites import taps_at
from stethos.engine.stack import Stack
from stethos.engine.taps import evaluating, select
from stethos.engine.tree import in_work_order
from stethos.errors import InputError
from stethos.notices import progress
from stethos.store import cache
from stethos.store.keys import digest
from stethos.store.shards import Piece, Shards, row_keys
from stethos.store.sharing import through_cache
from stethos.store.states import States

# A slab is the unit of work that is cached, and so the most that an interruption loses.
_PASSES_IN_A_SLAB = 64
_BYTES_IN_A_SLAB = 256 << 20


def capture_states(
    model: Model,
    encoded: Encoded,
    where: Callable[[int], str],
    *,
    site: str = "block",
    layers: Sequence[int] | None = None,
    cache_key: str | None = None,
) -> tuple[list[int], States]:
    """The layers' numbers and the state of each read. `cache_key` identifies the model."""
    reads = encoded.reads
    counts = np.bincount(reads.rows, minlength=len(encoded.sequences))
    reads_of = Ragged.split(np.arange(len(reads)), counts)
    capture = _Capture(model, site, layers, encoded, reads_of, where)
    if cache_key:
        spans = Ragged.split(np.stack([reads.starts, reads.stops], axis=1), counts)
        keys = row_keys(encoded.sequences.as_bytes(), spans.as_bytes())
        shards = Shards(
            "activations", digest([cache_key, model.blocks_name, site, layers]), keys, counts
        )
        pieces = through_cache(shards, counts > 0, capture.pieces, capture.ordered)
    else:
        pieces = capture.pieces(np.flatnonzero(counts))
    numbers, states = [], None
    for piece in pieces:
        numbers, tensors = list(piece.states), list(piece.states.values())
        states = states or States(len(reads), [tensor.shape[1] for tensor in tensors])
        states.write(reads_of.indices(piece.sequences), tensors)
    if cache_key and capture.has_run:
        cache.prune(cache.size_limit())
    return numbers, states or States(0, [])


def expected_widths(model: Model, site: str, layers: Sequence[int] | None) -> list[int]:
    """As far as the configuration tells. Other sites are checked once their first states come."""
    if model.blocks_name or site not in ("block", "attention", "mlp"):
        return []
    text = model.config.get_text_config()
    depth, width = (getattr(text, name, None) or 0 for name in ("num_hidden_layers", "hidden_size"))
    return [width] * (len(set(layers)) if layers else depth + (site == "block"))


@dataclass
class _Capture:
    """The weights are not touched until some row has to be computed."""

    model: Model
    site: str
    layers: Sequence[int] | None
    encoded: Encoded
    reads_of: Ragged
    where: Callable[[int], str]
    has_run: bool = False

    def ordered(self, rows: Integers) -> tuple[Integers, Integers]:
        return in_work_order(self.encoded.sequences, rows, causal=self.model.causal)

    def pieces(self, rows: Integers) -> Iterator[Piece]:
        self.has_run = True
        self.stack = Stack.of(self.model)
        self.taps = select(taps_at(self.stack, self.site), self.layers)
        if self.stack.answers and self.reads_of.lengths.max() > 1:
            raise InputError("This decoder has one state for each text. Read words in the encoder.")
        return shrinking(self._slabs, rows)

    def _slabs(self, rows: Integers, share: float) -> Iterator[Piece]:
        self.budget = max(1, int(share * token_budget(self.stack)))
        sequences, (rows, work) = self.encoded.sequences, self.ordered(rows)
        tokens = _PASSES_IN_A_SLAB * self.budget
        size = self.reads_of.lengths[rows] * 4 * len(self.taps) * self.stack.width
        costs = np.maximum(work + sequences.lengths[rows] // 64, size * tokens // _BYTES_IN_A_SLAB)
        with (
            evaluating(self.stack.network),
            fast_kernels(self.stack.holder, int(work.sum())),
            progress("Reading the model", int(work.sum()), "token") as bar,
        ):
            for slab in runs(costs, tokens):
                yield self._piece(rows[slab], partial(_advance, bar, int(work[slab].sum())))

    def _piece(self, rows: Integers, advance: Callable[[float], None]) -> Piece:
        states = self._pooled(rows, advance)
        finite = torch.stack([layer.sum(1).isfinite().cpu() for layer in states])
        if not finite.all():
            index, read = (~finite).nonzero()[0].tolist()
            row = self.encoded.reads.rows[self.reads_of.indices(rows)[read]]
            half = self.stack.like.dtype == torch.float16
            raise InputError(
                f"The state of {self.where(int(row))} is not finite at layer "
                f"{self.taps[index].layer}. "
                + ("Use --dtype bfloat16 or float32." if half else "Check the model's weights.")
            )
        return Piece(rows, {tap.layer: found for tap, found in zip(self.taps, states, strict=True)})

    def _pooled(self, rows: Integers, advance: Callable[[float], None]) -> list[Tensor]:
        passes = plan(self.stack, self.encoded.sequences.take(rows), self.budget)
        chosen = self.reads_of.take(rows)
        starts, stops = (
            self.encoded.reads.starts[chosen.items],
            self.encoded.reads.stops[chosen.items],
        )
        lengths = stops - starts
        nodes = passes.nodes.items[ranges(passes.nodes.starts[chosen.owners] + starts, lengths)]
        pooling = Pooling(Ragged.split(nodes, lengths))
        total = passes.nodes.items.max() + 1
        # Finding whether a model can be pruned takes two passes, which a few rows do not repay.
        deepest = self.taps[-1].layer if self.site == "block" and len(rows) >= 32 else 0
        for batch in passes.batches:
            read = np.unique(nodes[(nodes >= batch.start) & (nodes < batch.stop)]) - batch.start
            with pruned(batch, read, deepest) if deepest else nullcontext():
                batch.read(self.taps, pooling.reader(batch))
            advance((min(batch.stop, total) - batch.start) / total)
        return [pooling.means[index] for index in range(len(self.taps))]


def _advance(bar: Any, work: int, share: float) -> None:
    bar.update(round(work * share))
