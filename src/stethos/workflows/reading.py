"""From a model and examples to activations."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stethos.data.prompts import Prompts
from stethos.errors import InputError
from stethos.reports.result import Provenance
from stethos.store import room
from stethos.store.activations import Activations, Origin
from stethos.workflows.examples import Examples
from stethos.workflows.options import (
    ModelOptions,
    PromptOptions,
    ReadOptions,
    SiteOptions,
    with_defaults,
)
from stethos.workflows.provenance import provenance
from stethos.workflows.study import flag, plain

if TYPE_CHECKING:
    from stethos.engine.encoding import Encoded, Pool
    from stethos.engine.model import Model

# What decides the states, and so is saved with them.
_READING = {**PromptOptions.__annotations__, **SiteOptions.__annotations__}.keys()


def open_model(model: Any, examples: Examples, options: ReadOptions) -> Any:
    """A loaded model, a network on tensors, or activations as they are."""
    if isinstance(model, Activations):
        refuse_reading_options(model, options)
        return model
    if examples.inputs is None:
        return loaded(model, options)
    from torch import nn

    from stethos.engine.loading import converted

    if not isinstance(model, nn.Module):
        raise InputError("A tensor of inputs needs a torch.nn.Module in the model's place.")
    return converted(model, options["device"], options["dtype"])


def loaded(model: Any, options: Mapping[str, Any]) -> "Model":
    from stethos.engine.loading import load

    return load(model, **{n: options[n] for n in ("device", *ModelOptions.__annotations__)})


def read(
    model: Any, examples: Examples, options: ReadOptions, layers: Sequence[int] | None = None
) -> Activations:
    """The activations of an opened model, at these layers or else at those of the options."""
    layers = options["layers"] if layers is None else layers
    if isinstance(model, Activations):
        return model if layers is None else model.only(layers)
    if examples.inputs is None:
        return _read_texts(model, examples, options, layers)
    return _read_tensors(model, examples, options, layers)


def encode_prompts(model: Any, examples: Examples, options: ReadOptions) -> "Encoded":
    return encoded_as(model, examples.required_prompts(), options, options["pool"] or "mean")


def encoded_as(model: "Model", prompts: Prompts, options: ReadOptions, pool: "Pool") -> "Encoded":
    from stethos.engine.encoding import encode

    return encode(
        model,
        prompts,
        pool=pool,
        start_token=options["start_token"],
        truncate=options["truncate"],
        max_tokens=options["max_tokens"],
    )


def _read_texts(
    model: Any, examples: Examples, options: ReadOptions, layers: Sequence[int] | None
) -> Activations:
    from stethos.engine.capture import capture_states, expected_widths
    from stethos.engine.encoding import default_pool
    from stethos.engine.fingerprint import cache_key
    from stethos.engine.sites import head_count

    pool, site = options["pool"] or default_pool(model), options["site"]
    encoded = encode_prompts(model, examples, options | {"pool": pool})
    room.estimate(len(encoded.reads), expected_widths(model, site, layers), cached=options["cache"])
    key = cache_key(model, options["cache"])
    numbers, states = capture_states(
        model, encoded, examples.table.where, site=site, layers=layers, cache_key=key
    )
    origin = Origin(
        model.name,
        None,  # hashing weights takes time, so it waits until a result or a file needs it
        _settings(options) | {"text": examples.text, "pool": pool},
        head_count(model) if site == "heads" else None,
        encoded.notes,
        examples.table,
        encoded.reads.rows,
        encoded.reads.words if examples.prompts and examples.prompts.words else None,
        encoded.reads.stops - 1,
        encoded.last_tokens,
    )
    return Activations(states, layers=numbers, origin=origin)


def _read_tensors(
    network: Any, examples: Examples, options: ReadOptions, layers: Sequence[int] | None
) -> Activations:
    from stethos.engine.tensors import capture_tensors

    pool = options["pool"] or "mean"
    numbers, states = capture_tensors(
        network,
        examples.inputs,
        examples.table.where,
        site=options["site"],
        blocks=options["blocks"],
        layers=layers,
        pool=pool,
    )
    name, settings = f"<{type(network).__name__}>", _settings(options) | {"pool": pool}
    origin = Origin(name, None, settings, None, [], examples.table, np.arange(len(examples.table)))
    return Activations(states, layers=numbers, origin=origin)


def provenance_of(
    model: Any,
    source: str | None,
    examples: Examples,
    options: ReadOptions,
    settings: dict[str, Any],
) -> Provenance:
    """Of a study on an opened model, which was given by the name `source` or else in memory."""
    name = source or getattr(model, "name", None) or f"<{type(model).__name__}>"
    return provenance(name, weights_fingerprint(model, options), examples.table, settings)


def name_of(model: Any) -> str:
    """What a sentence calls an opened model, or the one that activations came from."""
    if isinstance(model, Activations):
        return model.origin.model.strip("<>") if model.origin else "this network"
    return (model.name if hasattr(model, "tokenizer") else type(model).__name__).strip("<>")


def weights_fingerprint(model: Any, options: ReadOptions) -> str | None:
    """Of an opened model, or of the one that activations came from."""
    if isinstance(model, Activations):
        return model.origin.fingerprint if model.origin else None
    from stethos.engine.fingerprint import fingerprint, weights_hash
    from stethos.engine.model import Model

    if isinstance(model, Model):
        return fingerprint(model, cache=options["cache"])
    return weights_hash(model)


def _settings(options: ReadOptions) -> dict[str, Any]:
    """Spans and tools given as objects cannot be looked up again, so they are not kept."""
    given: dict[str, Any] = dict(options)
    kept = {name: plain(given[name]) for name in _READING}
    return kept | {name: None for name in ("span", "tools") if not isinstance(given[name], str)}


def refuse_reading_options(activations: Activations, options: ReadOptions) -> None:
    defaults: dict[str, Any] = dict(with_defaults())
    saved = activations.origin.settings if activations.origin else {}
    for name in sorted((_READING | ModelOptions.__annotations__.keys()) - {"text", "layers"}):
        if (given := options[name]) not in (defaults[name], saved.get(name)):  # type: ignore[literal-required]
            raise InputError(
                f"These activations are already captured, so {flag(name)} {given} cannot apply. "
                "Leave it out, or give the model."
            )
