"""Choosing the cheapest layout that gives the answer of a plain one-row forward pass."""

from typing import Any, Literal

import torch
from torch import Tensor

from stethos.data.ragged import Ragged
from stethos.engine.attention import tile_size
from stethos.engine.batches import Plan, padded_plan, tree_plan
from stethos.engine.sites import block_taps
from stethos.engine.stack import Stack
from stethos.engine.taps import evaluating
from stethos.engine.tree import PrefixTree

Layout = Literal["tree", "padded", "alone"]


def token_budget(stack: Stack) -> int:
    """Tokens in a pass: on a CPU few enough to stay in its cache, on a GPU enough to fill it."""
    values = 768 * 1024 if stack.like.is_cpu else 48 << 20
    return min(max(values // stack.width, 512), 1 << 16)


def plan(stack: Stack, sequences: Ragged, budget: int) -> Plan:
    layout = best_layout(stack) if len(sequences) > 1 else "alone"
    if layout == "tree" and sequences.lengths.max() <= reach(stack.model.config):
        tree = PrefixTree.of(sequences)
        if _tree_is_cheaper(stack, tree, sequences):
            return tree_plan(stack, tree, budget)
    # A rotary embedding that rescales with length looks at the whole batch's.
    alone = layout == "alone" or sequences.lengths.max() > rescaled_beyond(stack.model.config)
    return padded_plan(stack, sequences, 1 if alone else budget, masked=layout != "tree")


def _tree_is_cheaper(stack: Stack, tree: PrefixTree, sequences: Ragged) -> bool:
    """In multiplications per unit of width. Masked attention costs more than causal attention."""
    linear = 6 * stack.width
    depth = tree.depths.mean()
    padding = 1.04 if stack.like.is_cpu else 0.85  # on a GPU, gathering keys costs more than pads
    as_tree = len(tree) * (linear + 2 * (depth + tile_size(depth)))
    return bool(as_tree < padding * (sequences.lengths * (linear + sequences.lengths)).sum())


def rescaled_beyond(config: Any) -> float:
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return float("inf")
    return rope.get("original_max_position_embeddings", 0)


def reach(config: Any) -> float:
    """The length up to which every token attends to all earlier ones, in the same way."""
    text = config.get_text_config()
    if getattr(text, "attn_temperature_tuning", False):  # scales by place in the batch, not depth
        return 0
    names = "sliding_window", "attention_chunk_size", "window_size", "index_topk"
    windows = [size for name in names if isinstance(size := getattr(text, name, None), int)]
    return min([*filter(None, windows), rescaled_beyond(config)])


def best_layout(stack: Stack) -> Layout:
    """Found by trying each on a few tokens, so it holds for architectures we have never seen."""
    key = f"layout of {len(stack.blocks)} blocks in {stack.like.dtype}"
    if key not in stack.model.learned:
        with evaluating(stack.network):
            stack.model.learned[key] = _try_layouts(stack)
    return stack.model.learned[key]


def _try_layouts(stack: Stack) -> Layout:
    ids = stack.sample_ids(16)
    length = int(min(6, max(2, reach(stack.model.config))))
    # The last sequence leaves a longer sibling early, so any leak or wrong position reaches it.
    low, high = sorted([ids[1], ids[2]], key=lambda token: token.to_bytes(4, "little"))
    sequences = Ragged.of([[ids[0], low, *ids[3:12]], [ids[0], high, *ids[12:]][:length]])
    alone = _last_states(stack, padded_plan(stack, Ragged.of([sequences[1].tolist()]), 1))
    tolerance = 5e-4 if stack.like.element_size() >= 4 else 5e-2

    def agrees(candidate: Plan) -> bool:
        try:
            states = _last_states(stack, candidate)
        except (
            Exception
        ):  # whatever a model makes of a layout it cannot take, a plainer one is left
            return False
        error = (states - alone).norm(dim=1) if states.shape == alone.shape else torch.inf
        return bool((error <= tolerance * alone.norm(dim=1)).all())

    if stack.model.causal and agrees(tree_plan(stack, PrefixTree.of(sequences), 64)):
        return "tree"
    return "padded" if agrees(padded_plan(stack, sequences, 1024)) else "alone"


def _last_states(stack: Stack, candidate: Plan) -> Tensor:
    """Each layer's state at the last token of the last sequence, from a plan of one batch."""
    states = []
    node = int(candidate.nodes.items[-1])
    next(candidate.batches).read(
        block_taps(stack.blocks), lambda _, found: states.append(found[node].float().cpu())
    )
    return torch.nn.utils.rnn.pad_sequence(states, batch_first=True)
