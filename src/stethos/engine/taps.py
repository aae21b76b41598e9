"""Reading a network's states with hooks, and stopping it once they are all read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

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


def with_state(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A module's arguments or results, with the states among them changed."""
    old = state_in(value)
    if value is old:
        return change(old)
    if isinstance(value, dict):
        name = next(name for name, part in value.items() if part is old)
        value = copy(value)
        value[name] = change(old)
        return value
    parts = [change(old) if part is old else part for part in value]
    return getattr(value, "_make", type(value))(parts)


def change_tap(
    tap: Tap, change: Callable[[Tensor], Tensor], is_due: Callable[[], bool] | None = None
) -> RemovableHandle:
    """Hook in a change to the states: for one forward pass, or at each call that `is_due`."""
    counter = count()
    is_due = is_due or (lambda: next(counter) == tap.call)

    def after(_: nn.Module, __: Any, output: Any) -> Any:
        return with_state(output, change) if is_due() else None

    def before(_: nn.Module, args: Any, named: Any) -> Any:
        if not is_due():
            return None
        parts = with_state([*args, *named.values()], change)
        return tuple(parts[: len(args)]), dict(zip(named, parts[len(args) :], strict=True))

    if tap.side == "output":
        return tap.module.register_forward_hook(after)
    return tap.module.register_forward_pre_hook(before, with_kwargs=True)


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
