"""Capture from any torch module that takes a tensor, such as a vision network."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stethos.engine.sites import block_taps, modules_named
from stethos.engine.stack import block_lists, named_list
from stethos.engine.taps import Tap, calls_in_order, evaluating, read_taps, select, taps_on
from stethos.errors import InputError, first_line
from stethos.notices import progress
from stethos.store.states import States

_VALUES_IN_A_BATCH = 1 << 22


def capture_tensors(
    network: nn.Module,
    inputs: Any,
    where: Callable[[int], str],
    *,
    site: str = "block",
    blocks: str | None = None,
    layers: Sequence[int] | None = None,
    pool: str = "mean",
) -> tuple[list[int], States]:
    """The layers' numbers, and each input's pooled state at each."""
    weight = next(network.parameters(), torch.empty(0))

    def forward(start: int, stop: int) -> Any:
        batch = torch.as_tensor(inputs[start:stop]).to(weight.device, copy=True)
        return network(batch.to(weight.dtype) if batch.is_floating_point() else batch)

    def pooled(start: int, stop: int) -> list[Tensor]:
        found: dict[int, Tensor] = {}

        def read(index: int, states: Tensor) -> None:
            if len(states) != stop - start:
                raise InputError(f"Layer {taps[index].layer} does not have the batch first.")
            sizes.append(states[0].numel())
            found[index] = pool_states(
                states.float(), pool
            ).clone()  # the next module may work in place
            if not (finite := found[index].sum(1).isfinite()).all():
                row = where(start + int((~finite).nonzero()[0]))
                raise InputError(f"The state of {row} is not finite at layer {taps[index].layer}.")

        read_taps(partial(forward, start, stop), taps, read)
        return [found[index] for index in range(len(taps))]

    sizes: list[int] = []
    with evaluating(network), progress("Reading the network", len(inputs), "row") as bar:
        taps = select(network_taps(network, partial(forward, 0, 1), site, blocks), layers)
        states = States(len(inputs), [found.shape[1] for found in pooled(0, 1)])
        step = max(1, _VALUES_IN_A_BATCH * (1 if weight.is_cpu else 32) // max(sizes))
        for start in range(0, len(inputs), step):
            stop = min(start + step, len(inputs))
            states.write(np.arange(start, stop), pooled(start, stop))
            bar.update(stop - start)
    return [tap.layer for tap in taps], states


def network_taps(
    network: nn.Module, forward: Callable[[], Any], site: str, blocks: str | None
) -> list[Tap]:
    if site != "block":
        modules = modules_named(network, site)
    else:
        modules = list(named_list(network, blocks).children()) if blocks else _blocks(network)
    try:
        called = calls_in_order(forward, modules)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The network refused its input: {first_line(error)}.") from error
    if not called:
        raise InputError("The input does not pass through these modules. Name others with `site`.")
    return block_taps(called) if site == "block" else taps_on(called)


def _blocks(network: nn.Module) -> list[nn.Module]:
    """The members of the network's lists, where those hold most of it, or else its children."""

    def size(module: nn.Module) -> int:
        return sum(weight.numel() for weight in module.parameters())

    listed = [block for _, found in block_lists(network) for block in found.children()]
    if isinstance(network, nn.Sequential) or 2 * sum(map(size, listed)) <= size(network):
        listed = [
            block
            for child in network.children()
            for block in (child if isinstance(child, nn.ModuleList) else [child])
        ]
    return listed or [network]


def pool_states(states: Tensor, pool: str) -> Tensor:
    """Over an image's positions ([rows, channels, ...]) or over tokens ([rows, tokens, width])."""
    if states.ndim <= 2 or pool == "all":
        return states.reshape(len(states), -1)
    tokens = states if states.ndim == 3 else states.flatten(2).transpose(1, 2)
    return tokens.mean(1) if pool == "mean" else tokens[:, 0 if pool == "first" else -1]
