"""The stack of blocks that text passes through, found from a network's structure."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from stethos.engine.model import Model
from stethos.engine.taps import calls_in_order, evaluating
from stethos.errors import InputError


def block_lists(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The outermost lists of modules that have weights, by name."""
    for name, child in module.named_children():
        if not isinstance(child, nn.ModuleList | nn.Sequential):
            yield from block_lists(child, f"{prefix}{name}.")
        elif any(True for _ in child.parameters()):
            yield prefix + name, child


def named_list(network: nn.Module, name: str) -> nn.Module:
    lists = {
        key: module
        for key, module in network.named_modules()
        if isinstance(module, nn.ModuleList | nn.Sequential)
    }
    matches = [module for key, module in lists.items() if f".{key}".endswith(f".{name}")]
    if len(matches) != 1:
        known = ", ".join(key for key, _ in block_lists(network))
        raise InputError(f"--blocks {name} does not name one list of blocks. There are: {known}.")
    return matches[0]


def _list_beside_embeddings(network: Any) -> nn.Module:
    """The list of blocks nearest to the token embeddings, and so not a vision tower's."""
    embeddings = network.get_input_embeddings()
    path = next((key for key, module in network.named_modules() if module is embeddings), "")
    lists: dict[str, nn.Module] = {}
    while not lists and path:
        path = path.rpartition(".")[0]
        lists = dict(block_lists(network.get_submodule(path), path and f"{path}."))
    # Blocks are made of other modules, where a list of norms or embeddings is not.
    lists = {key: found for key, found in lists.items() if any(next(found.children()).children())}
    if len(lists) != 1:
        known = ", ".join(lists or dict(block_lists(network))) or "none"
        raise InputError(f"The model's blocks are not obvious. Pick with --blocks from: {known}.")
    return next(iter(lists.values()))


def unwrapped(model: Model) -> Any:
    """The transformers model, head and all, from inside any compiler's or adapter's wrapper."""
    network = model.borrowed
    network = getattr(network, "_orig_mod", network)  # hooks do not enter a compiled graph
    return network.get_base_model() if hasattr(network, "get_base_model") else network


@dataclass(frozen=True)
class Stack:
    model: Model
    network: Any  # the part to call
    holder: nn.Module  # the list that holds the blocks
    answers: bool  # an encoder-decoder's decoder: it has one state for a text, at its first step

    @classmethod
    def of(cls, model: Model) -> Self:
        network = unwrapped(model)
        two_parts = getattr(model.config, "is_encoder_decoder", False)
        reader = network.get_encoder() if two_parts else network.base_model
        if reader.main_input_name != "input_ids":
            raise InputError(
                f"{model.name} does not read text. In Python, give a study the network itself "
                "and a tensor of inputs."
            )
        name = model.blocks_name
        holder = named_list(network, name) if name else _list_beside_embeddings(reader)
        answers = two_parts and holder not in set(reader.modules())
        return cls(model, network if answers else reader, holder, answers)

    @cached_property
    def blocks(self) -> list[nn.Module]:
        """The block of each layer from 1. Where layers share weights, a block appears again."""
        listed = list(self.holder.children())
        if len(listed) == getattr(self.model.config.get_text_config(), "num_hidden_layers", None):
            return listed
        return self.calls(listed)

    @cached_property
    def like(self) -> Tensor:
        """An empty tensor where the inputs go, in the type of the states."""
        weight = self.network.get_input_embeddings().weight
        return torch.empty(0, dtype=weight.dtype, device="cpu" if weight.is_meta else weight.device)

    @cached_property
    def width(self) -> int:
        return getattr(self.model.config.get_text_config(), "hidden_size", None) or 1024

    def sample_ids(self, length: int) -> list[int]:
        """Ordinary tokens from all over the vocabulary, for checks that need some input."""
        size = min(self.model.vocabulary, len(self.model.tokenizer))
        special = set(self.model.tokenizer.all_special_ids)
        spread = (step * 7919 % size for step in range(1, 4 * length + len(special)))
        return [token for token in spread if token not in special][:length]

    def calls(self, modules: list[nn.Module]) -> list[nn.Module]:
        """Which of these modules a text passes through, in order."""
        ids = torch.tensor([self.sample_ids(4)], device=self.like.device)
        with evaluating(self.network):
            called = calls_in_order(lambda: self.forward(ids), modules)
        if not called:
            raise InputError("Text does not pass through these modules. Check --blocks and --site.")
        return called

    def forward(self, ids: Tensor, **inputs: Any) -> Any:
        config = self.model.config
        if self.answers:
            start = getattr(config, "decoder_start_token_id", None)
            start = config.pad_token_id if start is None else start
            inputs["decoder_input_ids"] = torch.full_like(ids[:, :1], start)
        if getattr(config.get_text_config(), "use_cache", False):
            inputs.setdefault("use_cache", False)
        return self.network(input_ids=ids, **inputs)
