"""Sites: stable names for the places in a block where states are read."""

import re
from difflib import get_close_matches
from fnmatch import fnmatchcase

from torch import nn

from stethos.engine.model import Model
from stethos.engine.stack import Stack
from stethos.engine.taps import Tap, taps_on
from stethos.errors import InputError

_ATTENTION = re.compile(r"(self_?)?(attn|attention)|linear_attn|mixer", re.IGNORECASE)
_PROJECTION = re.compile(r"o|[Ww]o|dense|out_lin|(o_|out_|c_)?proj")
_MLP = re.compile(r"mlp|feed_forward|ffn?|block_sparse_moe|DenseReluDense|fc2|ffn_output")


def block_taps(blocks: list[nn.Module]) -> list[Tap]:
    """Layer 0 is the first block's input, and layer k is block k's output."""
    return [Tap(0, blocks[0], "input"), *taps_on(blocks)]


def taps_at(stack: Stack, site: str) -> list[Tap]:
    """A tap for each layer at "block", "attention", "mlp", "heads", or a module's name."""
    if site == "block":
        return block_taps(stack.blocks)
    if site in ("attention", "heads"):
        projections = [_projection(block) for block in stack.blocks]
        return taps_on(projections, "input" if site == "heads" else "output")
    if site == "mlp":
        return taps_on([_mlp(block) for block in stack.blocks])
    inside = [dict(block.named_modules()).get(site) for block in stack.blocks]
    if found := [module for module in inside if module is not None]:
        layers = [layer for layer, module in enumerate(inside, 1) if module is not None]
        return [
            Tap(n, tap.module, call=tap.call) for n, tap in zip(layers, taps_on(found), strict=True)
        ]
    return taps_on(stack.calls(modules_named(stack.model.borrowed, site)))


def modules_named(network: nn.Module, patterns: str) -> list[nn.Module]:
    """Modules by the ends of their names, with commas between names and * for any one part."""
    modules = dict(network.named_modules())
    found = []
    for pattern in map(str.strip, patterns.split(",")):
        parts = pattern.count(".") + 1
        exact = [name for name in modules if name.count(".") + 1 == parts]
        endings = {name: ".".join(name.split(".")[-parts:]) for name in modules if name}
        matches = [name for name, end in endings.items() if fnmatchcase(end, pattern)]
        if not matches:
            near = get_close_matches(pattern, sorted(set(endings.values())), 5, cutoff=0)
            raise InputError(
                f"--site is block, attention, mlp, heads or a module's name, and no module is "
                f"called {pattern!r}. The nearest are: {', '.join(near)}."
            )
        found += [modules[name] for name in [n for n in matches if n in exact] or matches]
    return found


def _parts(module: nn.Module, pattern: re.Pattern[str]) -> list[nn.Module]:
    named = module.named_modules()
    return [part for name, part in named if pattern.fullmatch(name.rpartition(".")[2])]


def _unknown(block: nn.Module, part: str) -> InputError:
    names = ", ".join(name for name, _ in block.named_children())
    return InputError(f"No {part} was found in a block. Give --site a module's name: {names}.")


def _projection(block: nn.Module) -> nn.Module:
    """Attention's last linear layer: the heads go in, and what joins the residual comes out."""
    for attention in _parts(block, _ATTENTION):
        if projections := _parts(attention, _PROJECTION):
            return projections[-1]
    raise _unknown(block, "attention")


def _mlp(block: nn.Module) -> nn.Module:
    last_layers = [part for name, part in block.named_modules() if name == "output.dense"]  # BERT's
    if found := _parts(block, _MLP) or last_layers:
        return found[0]
    raise _unknown(block, "MLP")


def head_count(model: Model) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", None)
    if not isinstance(heads, int):
        raise InputError(f"{model.name} does not say how many attention heads it has.")
    return heads
