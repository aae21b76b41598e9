"""Edits as a context manager, around anyone's `forward` or `generate`."""

import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from stethos.engine.batches import laid_out
from stethos.engine.edits import Change, Edit, Places, adding
from stethos.engine.fingerprint import fingerprint
from stethos.engine.loading import load
from stethos.engine.model import Model
from stethos.engine.stack import Stack
from stethos.engine.sweeps import editable
from stethos.engine.taps import change_tap
from stethos.errors import InputError
from stethos.methods.erasers.contract import Eraser
from stethos.store.directions import Direction, FittedEraser, load_fitted

Positions = Literal["all", "last"]


@contextmanager
def edit(
    model: Any,
    change: Change | None = None,
    *,
    add: Any = None,
    erase: Any = None,
    strength: float = 1.0,
    layer: int | None = None,
    site: str | None = None,
    positions: Positions = "all",
    tokenizer: Any = None,
) -> Iterator[Any]:
    """Change a model's states for as long as the `with` block lasts. It gives the network.

    Args:
        model: The result of `stethos.load`, a transformers model, or a name.
        change: A function from states of [tokens, width] to new ones.
        add: What to add: a vector, a direction, or the result, folder or file that holds one.
        erase: What to remove: any of those, or an eraser.
        strength: The multiple of `add`.
        layer: Where, for a function or a vector. A direction or an eraser knows its own.
        site: block (the default), attention, mlp, heads, or a module's name.
        positions: all tokens but a decoder's first, or the last token of each forward pass: in
            `generate`, the prompt's last and each new one. Padding is left alone.
        tokenizer: For a transformers model that was not loaded by name.
    """
    given = [value for value in (change, add, erase) if value is not None]
    if len(given) != 1 or not (change is None or callable(change)):
        raise InputError(
            "An edit is one of a function, add= and erase=. Nest edits to combine them."
        )
    if positions not in ("all", "last"):
        raise InputError(f"positions is all or last, not {positions!r}.")
    if not math.isfinite(strength) or (strength != 1 and add is None):
        raise InputError("strength is a finite multiple of add=, and applies to nothing else.")
    model = load(model, tokenizer=tokenizer)
    if change is not None or hasattr(given[0], "__array__"):
        if layer is None:
            raise InputError("A function or a vector needs its place. Give layer=.")
        if change is None:
            vector = torch.as_tensor(given[0]).float()
            change = _by_vector(vector, strength if erase is None else None)
        edits = [Edit(layer, change, site or "block")]
    else:
        fitted = belonging(given[0], model)
        if site not in (None, fitted.site) or (layer is not None and [layer] != fitted.layers):
            raise InputError(
                f"This was fitted at layers {fitted.layers} of the site {fitted.site}, and means "
                "nothing elsewhere. Leave out layer= and site=."
            )
        if erase is None:
            changes = {fitted.layers[0]: adding(strength * Direction.load(fitted).vector)}
        else:
            changes = dict(erasers_of(fitted))
        edits = [Edit(number, found, fitted.site) for number, found in changes.items()]
    with editing(model, edits, positions):
        yield model.network  # which also keeps edited states out of the cache


def belonging(source: Any, model: Model) -> Direction | FittedEraser:
    """A saved direction or eraser, if it is this model's."""
    fitted = load_fitted(source)
    fitted.check(fingerprint(model), model.name)
    return fitted


def erasers_of(fitted: Direction | FittedEraser) -> dict[int, Eraser]:
    """By layer. A direction is erased by an orthogonal projection."""
    if isinstance(fitted, FittedEraser):
        return {layer: Eraser(*fitted.parts[layer]) for layer in fitted.layers}
    return {fitted.layer: _removing(fitted.vector, fitted.centre)}


def _removing(vector: Tensor, centre: Tensor | None = None) -> Eraser:
    if not vector.any():
        raise InputError("A vector of zeros has no direction to erase.")
    return Eraser.orthogonal(
        vector[:, None], torch.zeros_like(vector) if centre is None else centre
    )


def _by_vector(vector: Tensor, strength: float | None) -> Change:
    """Adding it, or with no strength, erasing it."""
    if vector.ndim != 1 or not vector.isfinite().all():
        raise InputError("A vector is a finite number for each of the states' dimensions.")
    change = _removing(vector) if strength is None else adding(strength * vector)

    def checked(states: Tensor) -> Tensor:
        if states.shape[1] != len(vector):
            raise InputError(f"The vector has width {len(vector)}, not {states.shape[1]}.")
        return change(states)

    return checked


@contextmanager
def editing(model: Model, edits: Sequence[Edit], positions: Positions = "all") -> Iterator[None]:
    """These edits in every forward pass, whoever starts it."""
    stack = editable(Stack.of(model))
    places = Places(stack)
    taps = [places.of(found).tap for found in edits]
    entrance = _entrance(stack)
    signature = inspect.signature(entrance.forward)
    chosen: list[Tensor] = []  # of the pass under way
    calls = [0] * len(edits)

    def begin(_: nn.Module, args: Any, named: dict[str, Any]) -> None:
        inputs = dict(zip(signature.parameters, args, strict=False)) | named
        chosen[:], calls[:] = [_chosen(model, inputs, positions)], [0] * len(edits)

    def is_due(index: int) -> bool:
        calls[index] += 1
        # A block that is not shared may run again, to recompute it for a backward pass.
        shared = len(set(stack.blocks)) < len(stack.blocks) or taps[index].call
        return not shared or calls[index] == taps[index].call + 1

    def changed(change: Any, states: Tensor) -> Tensor:
        if not chosen:
            raise InputError(
                "An edit needs the whole model to be called, and not one of its blocks."
            )
        return _changed(change, chosen[0], states)

    with ExitStack() as hooks:
        hooks.enter_context(entrance.register_forward_pre_hook(begin, with_kwargs=True))
        for index, (tap, found) in enumerate(zip(taps, edits, strict=True)):
            change = partial(changed, found.change)
            hooks.enter_context(change_tap(tap, change, partial(is_due, index)))
        yield


def _entrance(stack: Stack) -> nn.Module:
    """The innermost module around the blocks that takes tokens. A head may skip the outer ones."""
    around = (module for module in stack.network.modules() if stack.holder in module.modules())
    return [m for m in around if "input_ids" in inspect.signature(m.forward).parameters][-1]


def _changed(change: Change, chosen: Tensor, states: Tensor) -> Tensor:
    flat = states.reshape(chosen.numel(), -1)
    index = chosen.flatten().nonzero()[:, 0].to(flat.device)
    old = flat[index]
    new = change(old)
    if getattr(new, "shape", None) != old.shape:
        raise InputError(f"The edit must return a tensor of the shape it got, {list(old.shape)}.")
    return flat.index_copy(0, index, new.to(flat)).view(states.shape)


def _chosen(model: Model, inputs: dict[str, Any], positions: Positions) -> Tensor:
    """[rows, tokens]: which of this pass's tokens are edited."""
    tokens = inputs.get("input_ids")
    tokens = inputs["inputs_embeds"] if tokens is None else tokens
    rows, length = tokens.shape[:2]
    real = torch.ones(rows, length, dtype=torch.bool, device=tokens.device)
    mask, places = inputs.get("attention_mask"), inputs.get("position_ids")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        real = mask[:, -length:].bool()
        started = mask.cumsum(1)[:, -length:] > 1
    elif isinstance(places, Tensor) and places.ndim == 2:
        started = places > 0
    else:
        started = torch.arange(length, device=tokens.device) + _continues(inputs) > 0
    if positions == "last":
        if laid_out.get() or str(model.config._attn_implementation).startswith("stethos"):
            raise InputError(
                "stethos packs many texts into a pass, so positions='last' cannot apply to its "
                "studies. Use positions='all', or call the network yourself."
            )
        real = real & (real.cumsum(1) == real.sum(1, True))
    return real & started if model.causal else real


def _continues(inputs: dict[str, Any]) -> bool:
    """Whether a cache holds earlier tokens."""
    if isinstance(places := inputs.get("cache_position"), Tensor):
        return bool(places[0])
    for value in inputs.values():
        if hasattr(value, "get_seq_length"):
            try:
                return bool(value.get_seq_length())
            except ValueError:  # a recurrent model's cache does not count
                return bool(value.has_previous_state())
    return False
