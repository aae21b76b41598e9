"""Decoding on the prefix tree: a step adds nodes whose ancestors' keys and values are kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stethos.data.ragged import Integers, Ragged
from stethos.engine.attention import Tiles, TreeAttention
from stethos.engine.planning import token_budget
from stethos.engine.stack import Stack
from stethos.engine.tree import PrefixTree, shared_with_previous

_GATHER_COST = 24  # of fetching a key, against that of one query attending to it


class _KeptAttention(TreeAttention):
    """Keeps every node's keys and values in place, in slots numbered like the nodes."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network)
        self.slots = 0  # how many to make room for
        self.filled = 0  # before this pass
        self.call = 0  # within this pass: a module may be called more than once
        self._kept: dict[tuple[int, int], Tensor] = {}

    def attend(
        self, tiles: Tiles, module: nn.Module, *heads: Tensor, **options: Any
    ) -> tuple[Tensor, None]:
        query, *new = heads
        self.call += 1
        kept = [self._stored((self.call, kind), tensor) for kind, tensor in enumerate(new)]
        self.past.clear()
        return super().attend(tiles, module, query, *kept, **options)

    def _stored(self, name: tuple[int, int], heads: Tensor) -> Tensor:
        new = heads[0].transpose(0, 1)  # [nodes, heads, size]
        kept = self._kept.get(name, new[:0])
        if len(kept) < self.slots:
            old, kept = kept, new.new_empty(self.slots, *new.shape[1:])
            kept[: self.filled] = old[: self.filled]
            self._kept[name] = kept
        kept[self.filled : self.filled + len(new)] = new
        return kept.transpose(0, 1)[None]


class TreeDecoder:
    def __init__(self, stack: Stack, network: Any) -> None:
        self._stack, self._network = stack, network
        self._attention = _KeptAttention(stack.network)
        self._first: list[int] = []  # the prompt whose nodes are in the first slots
        self._paths = np.empty((0, 0), dtype=np.int64)  # each branch's slots, padded with -1

    def start(self, prompts: Ragged, room: int) -> Tensor:
        tree = PrefixTree.of(prompts)
        lasts = tree.paths.items[tree.paths.starts + tree.paths.lengths - 1]
        # What the last prompts had in common with these is still there.
        first = tree.tokens[: lasts.min() + 1].tolist()
        known = int(shared_with_previous(Ragged.of([self._first, first[:-1]]))[1])
        self._first = first
        self._attention.slots, self._attention.filled = len(tree) + room, known
        passes = max(1, round((len(tree) - known) / token_budget(self._stack)))
        logits = []
        for nodes in np.array_split(np.arange(known, len(tree)), passes):
            start, stop = nodes[0], nodes[-1] + 1
            tiles = Tiles.of(tree, start, stop, self._stack.like)
            slots = self._tensor(np.concatenate([tree.ancestors(nodes[:1])[0], nodes]))
            tiles = replace(tiles, keys=slots[tiles.keys], kept=tiles.kept[:0])
            wanted = np.flatnonzero(np.isin(nodes, lasts))
            logits += self._forward(tiles, tree.tokens[nodes], tree.depths[nodes], wanted)
        self._paths = np.column_stack([tree.ancestors(lasts), lasts])
        return torch.cat(logits)[np.argsort(np.argsort(lasts))]

    def step(self, parents: Integers, tokens: Integers) -> Tensor:
        new = np.arange(len(tokens))
        self._paths = np.column_stack([self._paths[parents], self._attention.filled + new])
        depths = (self._paths >= 0).sum(1) - 1
        return self._forward(self._tiles(depths.mean()), tokens, depths, new)[0]

    def _tiles(self, depth: float) -> Tiles:
        """A tile's keys are all that its branches see, so neighbours share what they can."""
        paths, like = self._paths, self._stack.like
        count, span = len(paths), self._attention.filled + len(paths)
        own = max(1.0, ((paths[1:] != paths[:-1]) & (paths[1:] >= 0)).sum() / max(count - 1, 1))
        best = max(1.0, np.sqrt(_GATHER_COST * max(depth - own, 0) / own))
        tiles = max(1, round(count / best))
        size = -(-count // tiles)
        queries = np.arange(count + -count % size).clip(max=count - 1).reshape(-1, size)
        slots = paths[queries]
        tile, query, _ = np.nonzero(slots >= 0)
        pairs, places = np.unique(tile * span + slots[slots >= 0], return_inverse=True)
        firsts = np.searchsorted(pairs, np.arange(len(queries)) * span)
        columns = np.arange(len(pairs)) - firsts[pairs // span]
        width = columns.max() + 1
        keys = np.zeros((len(queries), width + -width % 8), dtype=np.int64)  # as GPU kernels want
        keys[pairs // span, columns] = pairs % span
        hidden = np.ones((len(queries), size, keys.shape[1]), dtype=bool)
        hidden[tile, query, columns[places]] = False
        mask = self._tensor(hidden).to(like.dtype).mul_(torch.finfo(like.dtype).min)[:, None]
        return Tiles(self._tensor(queries), self._tensor(keys), mask, self._tensor(keys[0, :0]))

    def _forward(
        self, tiles: Tiles, tokens: Integers, depths: Integers, wanted: Integers
    ) -> list[Tensor]:
        """Add these nodes, and give the logits of those wanted, if any are."""
        ids = self._tensor(tokens[None])
        inputs = {"position_ids": self._tensor(depths[None]), "use_cache": False}
        self._attention.call, logits = 0, []
        with self._attention.over(tiles):
            if len(wanted):
                head = self._network.get_output_embeddings()
                with head.register_forward_pre_hook(lambda _, states: states[0][:, wanted]):
                    found = self._network(input_ids=ids, **inputs).logits[0]
                # A model may use its head's weights without calling it.
                logits.append(found if len(found) == len(wanted) else found[wanted])
            else:
                self._stack.forward(ids, **inputs)
        self._attention.filled += len(tokens)
        return logits

    def _tensor(self, array: np.ndarray[Any, Any]) -> Tensor:
        return torch.from_numpy(array).to(self._stack.like.device)
