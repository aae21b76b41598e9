"""Knowing a model by its content."""

from collections.abc import Iterator
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from stethos.engine.model import Model
from stethos.engine.sites import block_taps
from stethos.engine.stack import Stack
from stethos.engine.taps import evaluating, read_taps
from stethos.store.cache import remembered
from stethos.store.keys import digest


def fingerprint(model: Model, *, cache: bool = True) -> str:
    """A hash of the weights. Files that have not changed are hashed only once."""
    if model.stamp is None:
        return weights_hash(model.borrowed)
    if "fingerprint" not in model.learned:

        def compute() -> str:
            offloaded = any(weight.is_meta for weight in model.borrowed.parameters())
            return digest(model.stamp) if offloaded else weights_hash(model.borrowed)

        model.learned["fingerprint"] = (
            remembered("fingerprints", model.stamp, compute) if cache else compute()
        )
    return model.learned["fingerprint"]


def weights_hash(network: nn.Module) -> str:
    hasher = xxhash.xxh3_128()
    for value in network.state_dict().values():
        for tensor in _plain_tensors(value):
            hasher.update(f"{tensor.dtype}{list(tensor.shape)}".encode())
            flat = tensor.detach().reshape(-1).contiguous()
            hasher.update(flat.view(torch.uint8).cpu().numpy().data)
    return hasher.hexdigest()


def _plain_tensors(value: Any) -> Iterator[Tensor]:
    """Quantised weights come as tuples, or as tensors that hold others."""
    if isinstance(value, tuple | list):
        for part in value:
            yield from _plain_tensors(part)
    elif hasattr(value, "__tensor_flatten__"):
        yield from _plain_tensors([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    elif isinstance(value, Tensor) and not value.is_meta:
        yield value.dequantize() if value.is_quantized else value


def cache_key(model: Model, cache: bool) -> str | None:
    """What the model's work is kept under, or None where it is not to be kept."""
    return function_key(model, fingerprint(model)) if cache else None


def function_key(model: Model, weights: str) -> str | None:
    """Identifies the function that the model computes, or None where that cannot be known."""
    config = model.config.to_dict() | {"_name_or_path": None, "torch": torch.__version__}
    if model.stamp:
        return digest([weights, config, model.stamp])
    network = model.borrowed
    if _hooked(network) or any(weight.is_meta for weight in network.parameters()):
        return None
    # What it makes of a few tokens shows whatever else was changed, such as an adapter's scale.
    stack, seen = Stack.of(model), list[object]()
    ids = torch.tensor([stack.sample_ids(4)], device=stack.like.device)
    with evaluating(stack.network):
        taps = block_taps(stack.blocks)[-1:]
        read_taps(lambda: stack.forward(ids), taps, lambda _, states: seen.append(states.tolist()))
    return digest([weights, config, repr(network), seen])


def _hooked(network: nn.Module) -> bool:
    """Whether someone's hook may edit states, in ways that no key could follow."""
    every = nn.modules.module
    tables: list[Any] = [every._global_forward_hooks, every._global_forward_pre_hooks]
    for module in network.modules():
        tables += module._forward_hooks, module._forward_pre_hooks
    hooks = (hook for table in tables for hook in table.values())
    return any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks)
