"""Attention over a prefix tree, through the model's own attention function.

The model runs on a stretch of the tree's nodes as if they were one sequence. Only attention mixes
tokens, and there the stretch is cut into tiles. Each tile sees itself and the ancestors of its
first node, so the cost is linear in the stretch's length.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from stethos.data.ragged import Integers
from stethos.engine.patching import replaced
from stethos.engine.tree import PrefixTree

_NAME = "stethos_tree"


def tile_size(depth: float) -> int:
    """Deep nodes have many ancestors to gather, which larger tiles share among more queries."""
    return int(np.clip(2 ** np.round(np.log2(6 * np.sqrt(depth + 1))), 32, 512))


@dataclass(frozen=True)
class Tiles:
    """Who attends to whom. Keys are numbered through those kept earlier, then the new ones."""

    queries: Tensor  # [tiles, size]
    keys: Tensor  # [tiles, keys]
    mask: Tensor  # [tiles, 1, size, keys], added to the scores
    kept: Tensor  # the keys that the next pass needs

    @classmethod
    def of(cls, tree: PrefixTree, start: int, stop: int, like: Tensor) -> Self:
        """For the nodes from start to stop, when the ancestors of `start` have been kept."""

        def numbered(nodes: Integers) -> Integers:
            return np.where(nodes >= start, nodes - start + tree.depths[start], tree.depths[nodes])

        nodes = np.arange(start, stop)
        kept = tree.ancestors(np.array([stop]))[0] if stop < len(tree) else nodes[:0]
        return cls.among(tree, nodes, kept, numbered, like)

    @classmethod
    def among(
        cls,
        tree: PrefixTree,
        nodes: Integers,
        kept: Integers,
        numbered: Callable[[Integers], Integers],
        like: Tensor,
    ) -> Self:
        """For any nodes, in order. `numbered` says where each node's key is."""

        def tensor(array: Integers) -> Tensor:
            return torch.from_numpy(array).to(like.device, non_blocking=True)

        size = min(tile_size(tree.depths[nodes].mean()), len(nodes))
        places = (np.arange(0, len(nodes), size)[:, None] + np.arange(size)).clip(
            max=len(nodes) - 1
        )
        firsts, lasts = nodes[places[:, :1]], nodes[places[:, -1:]]
        own = firsts + np.arange((lasts - firsts).max() + 1)
        ancestors = tree.ancestors(firsts[:, 0])
        # GPU kernels want the number of keys to be a multiple of 8.
        filler = np.full((len(own), -(ancestors.shape[1] + own.shape[1]) % 8), -1)
        keys = np.concatenate([ancestors, np.where(own <= lasts, own, -1), filler], axis=1)
        ends = np.where(keys < 0, 0, tree.ends[keys])
        keys = keys.clip(0)
        query = tensor(nodes[places])[:, :, None]
        hidden = (query < tensor(keys)[:, None]) | (query >= tensor(ends)[:, None])
        mask = hidden.to(like.dtype).mul_(torch.finfo(like.dtype).min)[:, None]
        return cls(tensor(places), tensor(numbered(keys)), mask, tensor(numbered(kept)))


class TreeAttention:
    """Attends by tiles, and keeps the keys and values that later passes need."""

    def __init__(self, network: nn.Module) -> None:
        modules = network.modules()
        configs = (module.config for module in modules if hasattr(module, "config"))
        self._configs = list({id(config): config for config in configs}.values())
        self._fused = network.config.get_text_config()._attn_implementation == "sdpa"  # type: ignore[operator, union-attr]
        self.past: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    @contextmanager
    def over(self, tiles: Tiles) -> Iterator[None]:
        AttentionInterface.register(_NAME, _attend)
        with ExitStack() as stack:
            stack.callback(_active.reset, _active.set((self, tiles)))
            for config in self._configs:
                stack.enter_context(replaced(config, "_attn_implementation_internal", _NAME))
            yield

    def attend(
        self, tiles: Tiles, module: nn.Module, *heads: Tensor, **options: Any
    ) -> tuple[Tensor, None]:
        query, key, value = (tensor[0].transpose(0, 1) for tensor in heads)  # [nodes, heads, size]
        if module in self.past:
            past_key, past_value = self.past[module]
            key, value = torch.cat([past_key, key]), torch.cat([past_value, value])

        def gather(tensor: Tensor, index: Tensor) -> Tensor:
            picked = tensor.index_select(0, index.flatten().to(tensor.device))
            return picked.unflatten(0, index.shape)

        self.past[module] = gather(key, tiles.kept), gather(value, tiles.kept)
        plain = (
            AttentionInterface()["sdpa"]
            if self._fused
            else sys.modules[type(module).__module__].eager_attention_forward
        )
        output, _ = plain(
            module,
            gather(query, tiles.queries).transpose(1, 2),
            gather(key, tiles.keys).transpose(1, 2),
            gather(value, tiles.keys).transpose(1, 2),
            tiles.mask.to(query),
            **options,
        )
        return output.flatten(0, 1)[None, : len(query)], None


_active: ContextVar[tuple[TreeAttention, Tiles]] = ContextVar("tree_attention")


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("The model makes a mask of its own, which a tree would lose.")
    attention, tiles = _active.get()
    return attention.attend(tiles, module, query, key, value, **options)
