"""Reading a network's states with hooks, and stopping it once they are all read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import torch
from torch import Tensor, nn

from stethos.errors import InputError
from stethos.store.states import chosen_layers


@dataclass(frozen=True)
class Tap:
    """One place in a forward pass."""

    layer: int
    module: nn.Module
    side: Literal["input", "output"] = "output"
    call: int = 0  # which of the module's calls, for models that share weights between layers


class _Finished(BaseException):
    """Leaves the forward pass, through any `except Exception` in the model."""


def state_in(value: Any) -> Tensor:
    """The states among a module's arguments or results: the first floating-point tensor."""
    if isinstance(value, Tensor):
        return value
    parts = value.values() if isinstance(value, dict) else value or ()
    for part in parts:
        if isinstance(part, Tensor) and part.is_floating_point():
            return part
    raise InputError("The module at this site gives no tensor. Name another with --site.")


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """No dropout and no gradients, with each module's mode put back afterwards."""
    training = [module for module in network.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def read_taps(
    forward: Callable[[], object], taps: Sequence[Tap], read: Callable[[int, Tensor], None]
) -> None:
    """Run `forward` only as far as the last tap, calling read(index of the tap, states).

    These hooks are the newest, so they see what any edit has done.
    """
    unread = set(range(len(taps)))

    def hook(index: int, tap: Tap) -> Any:
        calls = count()

        def visit(value: Any) -> None:
            if next(calls) == tap.call:
                read(index, state_in(value))
                unread.remove(index)
                if not unread:
                    raise _Finished

        if tap.side == "output":
            return tap.module.register_forward_hook(lambda _, __, output: visit(output))
        return tap.module.register_forward_pre_hook(
            lambda _, args, named: visit((*args, *named.values())), with_kwargs=True
        )

    with ExitStack() as stack, suppress(_Finished):
        for index, tap in enumerate(taps):
            stack.enter_context(hook(index, tap))
        forward()
    if unread:
        name = type(taps[min(unread)].module).__name__
        raise InputError(f"The {name} at this site never ran. Name another with --site.")


def calls_in_order(forward: Callable[[], object], modules: Sequence[nn.Module]) -> list[nn.Module]:
    """The modules in the order in which `forward` finishes them, once for each call."""
    finished: list[nn.Module] = []
    with ExitStack() as stack:
        for module in set(modules):
            stack.enter_context(module.register_forward_hook(lambda m, *_: finished.append(m)))
        forward()
    return finished


def taps_on(modules: Sequence[nn.Module], side: Literal["input", "output"] = "output") -> list[Tap]:
    """A tap on each module, as layers 1, 2 and so on. A repeated module is its next call."""
    return [
        Tap(index + 1, module, side, call=modules[:index].count(module))
        for index, module in enumerate(modules)
    ]


def select(taps: Sequence[Tap], layers: Sequence[int] | None) -> list[Tap]:
    """The taps of these layers, in order."""
    if layers is None:
        return list(taps)
    wanted = chosen_layers([tap.layer for tap in taps], layers)
    return [tap for tap in taps if tap.layer in wanted]
