"""The deepest block's MLP feeds no other token, so it need only run at the tokens that are read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.engine.batches import Batch, padded_plan
from stethos.engine.patching import replaced
from stethos.engine.planning import best_layout
from stethos.engine.sites import block_taps, taps_at
from stethos.engine.stack import Stack
from stethos.engine.taps import evaluating, with_state


def pruned(batch: Batch, nodes: Integers, layer: int = 0) -> AbstractContextManager[None]:
    """Within this, the states of that layer, or the last, are right at these nodes only."""
    stack, depth = batch.stack, len(batch.stack.blocks)
    layer = layer or depth
    key = f"pruning block {layer} of {depth} in {stack.like.dtype}"
    if not 0 < 2 * len(nodes) <= batch.ids.numel():
        return nullcontext()
    if key not in stack.model.learned:
        with evaluating(stack.network):
            stack.model.learned[key] = best_layout(stack) == "tree" and _try_pruning(stack, layer)
    return _pruning(batch, nodes, layer) if stack.model.learned[key] else nullcontext()


@contextmanager
def _pruning(batch: Batch, nodes: Integers, layer: int) -> Iterator[None]:
    mlp = taps_at(batch.stack, "mlp")[layer - 1].module
    whole, parts = mlp.forward, list(mlp.modules())[1:]

    def forward(states: Tensor) -> Any:
        if any(part._forward_hooks or part._forward_pre_hooks for part in parts):
            return whole(states)  # whoever is looking inside expects every token
        flat, index = states.flatten(0, -2), torch.from_numpy(nodes).to(states.device)

        def spread(found: Tensor) -> Tensor:
            every = found.new_zeros(len(flat), found.shape[-1])
            return every.index_copy_(0, index, found[0]).unflatten(0, states.shape[:-1])

        return with_state(whole(flat[index][None]), spread)

    with replaced(mlp, "forward", forward):
        yield


def _try_pruning(stack: Stack, layer: int) -> bool:
    batch = next(padded_plan(stack, Ragged.of([stack.sample_ids(5)]), 1).batches)
    last, nodes, found = [block_taps(stack.blocks)[layer]], np.array([2, 4]), list[Tensor]()
    try:
        for context in (nullcontext(), _pruning(batch, nodes, layer)):
            with context:
                batch.read(last, lambda _, states: found.append(states[nodes].float()))
    except Exception:  # whatever the model makes of it, running every token is left
        return False
    tolerance = 1e-5 if stack.like.element_size() >= 4 else 1e-2
    return bool(((found[1] - found[0]).norm(dim=1) <= tolerance * found[0].norm(dim=1)).all())
