"""Faster kernels for a network's linear layers and activations, giving the same function."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from transformers.activations import FastGELUActivation, GELUTanh, NewGELUActivation
from transformers.pytorch_utils import Conv1D

from stethos.engine.patching import replaced
from stethos.methods import product

_TANH_GELUS = (NewGELUActivation, FastGELUActivation, GELUTanh)
_MOST_PACKED_BYTES = 2 << 30  # packing copies the weights, so a large model goes without
_FEWEST_TOKENS_TO_PACK = 8192


def _tanh_gelu(x: Tensor) -> Tensor:
    if not (x.is_cpu and x.dtype == torch.float32):
        return nn.functional.gelu(x, approximate="tanh")
    # torch's tanh is slow on a CPU, and (1 + tanh z) / 2 is sigmoid(2z).
    slope = 2 * math.sqrt(2 / math.pi)
    gate = torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope)
    return gate.mul_(x).sigmoid_().mul_(x)


def _weight(module: nn.Module, steps: bool) -> Tensor | None:
    """A plain linear layer's weight, as [outputs, inputs], if oneDNN is to multiply it."""
    if type(module) not in (nn.Linear, Conv1D) or type(module.weight) is not nn.Parameter:
        return None
    weight = module.weight if type(module) is nn.Linear else module.weight.T
    return weight if product.uses_onednn(weight, few_rows=steps) else None


@contextmanager
def training_kernels(network: nn.Module) -> Iterator[None]:
    """The faster product for the network's large linear layers, with gradients."""

    def forward(module: nn.Module, x: Tensor) -> Tensor:
        y = product.trainable_linear(x, _weight(module, False))  # type: ignore[arg-type]
        return y if module.bias is None else y + module.bias  # type: ignore[operator]

    with ExitStack() as stack:
        for module in network.modules():
            weight = None if "forward" in vars(module) else _weight(module, False)
            if weight is not None and weight.numel() >= 1 << 16:
                stack.enter_context(replaced(module, "forward", partial(forward, module)))
        yield


@contextmanager
def fast_kernels(blocks: nn.Module, tokens: int, *, steps: bool = False) -> Iterator[None]:
    """Use the faster kernels within these blocks, for a job of about so many tokens."""
    # A module with a forward of its own belongs to someone else, such as accelerate's offloading.
    modules = [module for module in blocks.modules() if "forward" not in vars(module)]
    weights = {m: weight for m in modules if (weight := _weight(m, steps)) is not None}
    size = sum(weight.nbytes for weight in weights.values())
    if tokens >= _FEWEST_TOKENS_TO_PACK and size <= _MOST_PACKED_BYTES:
        weights |= {m: product.pack(w, 512) for m, w in weights.items() if product.uses_onednn(w)}
    forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {
        module: partial(product.linear, weight=weight, bias=module.bias, steps=steps)  # type: ignore[arg-type]
        for module, weight in weights.items()
    }
    forwards |= {module: _tanh_gelu for module in modules if type(module) in _TANH_GELUS}
    with ExitStack() as stack:
        for module, forward in forwards.items():
            stack.enter_context(replaced(module, "forward", forward))
        yield
