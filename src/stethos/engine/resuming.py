"""Starting a forward pass at a later layer, from states that an earlier pass stored."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from torch import Tensor

from stethos.data.ragged import Ragged
from stethos.engine.batches import Batch, padded_plan
from stethos.engine.patching import replaced
from stethos.engine.sites import block_taps
from stethos.engine.stack import Stack
from stethos.engine.taps import evaluating


def can_resume(stack: Stack) -> bool:
    """Not where blocks share weights, or hand on more than their states. Found by trying."""
    return _extras(stack) is not None


def resumed(batch: Batch, layer: int, states: Tensor | None) -> AbstractContextManager[None]:
    """The blocks up to this layer do no work, and give these states of [nodes, width]."""
    if not layer or states is None:
        return nullcontext()
    return _skipping(batch, layer, states, _extras(batch.stack) or [])


@contextmanager
def _skipping(batch: Batch, layer: int, states: Tensor, extras: list[int]) -> Iterator[None]:
    states = states.reshape(*batch.ids.shape, -1).clone()  # the model may write into it
    with ExitStack() as stack:
        for block, more in zip(batch.stack.blocks[:layer], extras, strict=False):
            output = states if more < 0 else (states, *[None] * more)
            stack.enter_context(replaced(block, "forward", lambda *_, _out=output, **__: _out))
        yield


def _extras(stack: Stack) -> list[int] | None:
    """How many things each block returns beside its states, or -1 for a bare tensor."""
    key = f"resuming {len(stack.blocks)} blocks in {stack.like.dtype}"
    if key not in stack.model.learned:
        with evaluating(stack.network):
            stack.model.learned[key] = _try_resuming(stack)
    return stack.model.learned[key]


def _try_resuming(stack: Stack) -> list[int] | None:
    blocks, taps = stack.blocks, block_taps(stack.blocks)
    if len(set(blocks)) < len(blocks):
        return None
    batch = next(padded_plan(stack, Ragged.of([stack.sample_ids(5)]), 1).batches)
    extras: list[int] = []
    clean: list[Tensor] = []
    found: list[Tensor] = []

    def note(_: Any, __: Any, output: Any) -> None:
        extras.append(-1 if isinstance(output, Tensor) else len(output) - 1)

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(note))
        batch.read(taps, lambda _, states: clean.append(states.clone()))
    try:
        for layer in {len(blocks) // 2, len(blocks) - 1}:
            with _skipping(batch, layer, clean[layer], extras):
                batch.read(taps[-1:], lambda _, states: found.append(states))
    except Exception:  # whatever the model makes of it, running every block is left
        return None
    tolerance = 1e-5 if stack.like.element_size() >= 4 else 1e-2
    limit = tolerance * clean[-1].float().norm(dim=1)
    same = all(((states - clean[-1]).float().norm(dim=1) <= limit).all() for states in found)
    return extras if same else None
