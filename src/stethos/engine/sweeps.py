"""One measurement under many edits, computing again only what each edit can change."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged, runs
from stethos.engine.batches import Batch, padded_plan
from stethos.engine.branches import Branches, Repeats, Rerun
from stethos.engine.edits import Places, Target, Variant, applied
from stethos.engine.kernels import fast_kernels
from stethos.engine.planning import best_layout, reach, rescaled_beyond, token_budget
from stethos.engine.pruning import pruned
from stethos.engine.readouts import Readout, Seen
from stethos.engine.resuming import can_resume, resumed
from stethos.engine.shrinking import shrinking
from stethos.engine.stack import Stack
from stethos.engine.taps import Tap, evaluating, read_taps
from stethos.engine.tree import in_work_order
from stethos.errors import InputError
from stethos.notices import progress
from stethos.store.shards import Piece, Shards
from stethos.store.sharing import through_cache
from stethos.store.steps import next_step


def sweep(
    sequences: Ragged, reads: Integers, readout: Readout, variants: Sequence[Variant]
) -> Tensor:
    """[1 + variants, reads, ...]: the readout without any edit, and then under each variant.

    Reads, like a variant's marks, go by a token's place in `sequences.items`.
    """
    return _Sweep(sequences, reads, readout, variants).run()


def takes_tree(stack: Stack, sequences: Ragged) -> bool:
    return best_layout(stack) == "tree" and sequences.lengths.max() <= reach(stack.model.config)


def padded_budget(stack: Stack, sequences: Ragged) -> int:
    """Tokens in a padded batch. 1 runs each sequence alone."""
    rescales = sequences.lengths.max() > rescaled_beyond(stack.model.config)
    return 1 if rescales or best_layout(stack) == "alone" else token_budget(stack)


def editable(stack: Stack) -> Stack:
    if stack.answers:
        raise InputError("Edits in an encoder-decoder go in its encoder. Leave out --blocks.")
    return stack


class _Sweep:
    def __init__(
        self,
        sequences: Ragged,
        reads: Integers,
        readout: Readout,
        variants: Sequence[Variant],
    ) -> None:
        self.sequences, self.readout, self.variants = sequences, readout, variants
        self.body = editable(Stack.of(readout.stack.model))
        self.places = Places(self.body)
        counts = np.bincount(reads, minlength=len(sequences.items))
        self.reads_at = Ragged.split(np.argsort(reads, kind="stable"), counts)
        self.is_read = counts > 0
        self.reads_of = Ragged.split(self.reads_at.items, np.add.reduceat(counts, sequences.starts))
        self.values: Tensor | None = None
        latest = min(place.after for place in readout.places) if can_resume(self.body) else 0
        self.by_layer: dict[int, list[int]] = {}  # the variants that resume from each layer
        for index, variant in enumerate(variants):
            layer = min([latest, *(self.places.of(edit).after for edit in variant.edits)])
            self.by_layer.setdefault(layer, []).append(index)

    def run(self) -> Tensor:
        compute, wanted = partial(shrinking, self._pieces), self.reads_of.lengths > 0
        if shards := self._shards():
            pieces = through_cache(shards, wanted, compute, self._ordered)
        else:
            pieces = compute(np.flatnonzero(wanted))
        for rows, found in pieces:
            self._room(found[0].shape[2:])[:, self.reads_of.indices(rows)] = found[0].movedim(0, 1)
        if self.values is None:
            raise InputError("There is no token to score. Give longer texts.")
        if not self.values.isfinite().all():
            raise InputError(
                "The model's output is not finite. Use --dtype float32, or weaker edits."
            )
        return self.values

    def _shards(self) -> Shards | None:
        """Where finished sequences are kept, if the weights are still those of the files."""
        model, like = self.body.model, self.body.like
        edits = [[(edit.layer, edit.site) for edit in variant.edits] for variant in self.variants]
        arrays = self.sequences.items, self.sequences.lengths, self.reads_at.lengths
        about = "sweep", model.stamp, like.dtype, edits
        return next_step(about, arrays, self.reads_of.lengths) if model.stamp else None

    def _ordered(self, rows: Integers) -> tuple[Integers, Integers]:
        return in_work_order(self.sequences, rows, causal=self.body.model.causal)

    def _pieces(self, rows: Integers, share: float) -> Iterator[Piece]:
        """Each slab's values, as [reads, 1 + variants, ...]."""
        tokens, depth = self.sequences.indices(rows), len(self.body.blocks)
        costs = {n: len(found) * (depth - n + 1) for n, found in self.by_layer.items()}
        total = depth + sum(costs.values())
        marked = sum(np.count_nonzero(variant.marks) for variant in self.variants)
        work = len(tokens) * (1 + marked / len(self.sequences.items)) / 2
        owners, budget = self.sequences.owners, max(1, int(share * token_budget(self.body)))
        with (
            evaluating(self.readout.stack.network),
            fast_kernels(self.body.holder, int(work)),
            progress("Editing the model", len(tokens) * total, "step") as bar,
        ):
            for slab in self._slabs(rows, budget):
                stored = self._clean(slab)
                bar.update(len(slab.tokens) * depth)
                for layer, indices in self.by_layer.items():
                    for rerun in slab.reruns([self.variants[index] for index in indices]):
                        self._rerun(rerun, np.array(indices), layer, stored.get(layer))
                    bar.update(len(slab.tokens) * costs[layer])
                done = np.unique(owners[slab.tokens])
                yield Piece(done, {0: self._room()[:, self.reads_of.indices(done)].movedim(0, 1)})

    def _room(self, shape: Sequence[int] = ()) -> Tensor:
        """For all the values. The first that come decide the shape of one."""
        if self.values is None:
            self.values = torch.empty(1 + len(self.variants), len(self.reads_at.items), *shape)
        return self.values

    def _slabs(self, rows: Integers, budget: int) -> Iterator[Branches | Repeats]:
        """As many sequences at a time as their clean states, keys and values leave room for."""
        stack, body, sequences = self.readout.stack, self.body, self.sequences
        if takes_tree(body, sequences) and not self.readout.whole:
            rows, work = self._ordered(rows)
            work = work + sequences.lengths[rows] // 16
            node = 3 * len(body.blocks) * body.width * body.like.element_size()
            room = min((1 << 29 if body.like.is_cpu else 1 << 32) // node, 2 * budget)
            for run in runs(work, room):
                yield Branches(stack, sequences, rows[run], budget)
            return
        budget, groups = min(budget, padded_budget(body, sequences)), [rows]
        if self.readout.whole:  # a classifier may pool over padding, or look for it
            lengths = sequences.lengths[rows]
            groups = [rows[lengths == length] for length in np.unique(lengths)]
            budget = 1 if getattr(stack.model.config, "pad_token_id", None) is None else budget
        for rows in groups:
            plan = padded_plan(stack, sequences.take(rows), budget)
            order = np.argsort(plan.nodes.items)
            nodes, tokens = plan.nodes.items[order], sequences.indices(rows)[order]
            for batch in plan.batches:
                inside = slice(*nodes.searchsorted([batch.start, batch.stop]))
                yield Repeats(batch, tokens[inside], nodes[inside] - batch.start)

    def _clean(self, slab: Branches | Repeats) -> dict[int, Tensor]:
        layers = [layer for layer in self.by_layer if layer]
        *stored, states = self._read(slab.clean, [self.places.at(layer).tap for layer in layers])
        self._record(slab.clean, states, slab.tokens, slab.nodes, None)
        return dict(zip(layers, stored, strict=True))

    def _rerun(self, rerun: Rerun, indices: Integers, layer: int, stored: Tensor | None) -> None:
        targets: list[Target] = []
        for which in np.unique(rerun.variants):
            variant, own = self.variants[indices[which]], rerun.variants == which
            nodes, firsts = np.unique(rerun.nodes[own], return_index=True)
            marks = variant.marks[rerun.tokens[own][firsts]]
            targets += [(edit, nodes[marks > 0], marks[marks > 0]) for edit in variant.edits]
        read = slice(None) if self.readout.whole else self.is_read[rerun.tokens]
        with (
            pruned(rerun.batch, np.unique(rerun.nodes[read])),
            resumed(rerun.batch, layer, None if stored is None else stored[rerun.twins]),
            applied(rerun.batch, self.places, targets),
        ):
            (states,) = self._read(rerun.batch, [])
        self._record(rerun.batch, states, rerun.tokens, rerun.nodes, indices[rerun.variants])

    def _read(self, batch: Batch, taps: list[Tap]) -> list[Tensor]:
        """The states at these taps, and then those that the readout needs."""
        found: dict[int, Tensor] = {}
        wanted = [*taps, *(place.tap for place in self.readout.places)]

        def keep(index: int, states: Tensor) -> None:
            whole = self.readout.whole and index >= len(taps)
            found[index] = (states if whole else batch.by_node(states)).clone()

        read_taps(batch.forward, wanted, keep)
        parts = [found[index] for index in range(len(wanted))]
        return [*parts[: len(taps)], torch.cat([p.to(parts[-1]) for p in parts[len(taps) :]], 1)]

    def _record(
        self,
        batch: Batch,
        states: Tensor,
        tokens: Integers,
        nodes: Integers,
        variants: Integers | None,
    ) -> None:
        reads = self.reads_at.take(tokens)
        if not len(reads.items):
            return
        nodes = nodes // batch.ids.shape[1] if self.readout.whole else nodes
        order = np.argsort(nodes[reads.owners], kind="stable")
        copies, numbers = reads.owners[order], reads.items[order]
        distinct, places = np.unique(nodes[copies], return_inverse=True)
        seen = Seen(states[distinct], places, numbers)
        values = self.readout.values(seen).float().cpu()
        # A read that a variant cannot reach keeps its clean value.
        which = slice(None) if variants is None else 1 + variants[copies]
        self._room(values.shape[1:])[which, numbers] = values
