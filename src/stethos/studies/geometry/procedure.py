"""Map one concept in one model, and then put the map to the test."""

from typing import Any

import numpy as np

from stethos.engine.encoding import default_pool
from stethos.errors import InputError
from stethos.reports.result import Verdict
from stethos.store.activations import Activations
from stethos.studies.geometry.mapping import Mapping
from stethos.studies.geometry.request import Request
from stethos.studies.geometry.result import Ablation, ConceptMap
from stethos.studies.geometry.surface import surface_cues
from stethos.studies.geometry.verdict import edge_notes, noise_notes, outlier_notes, verdict
from stethos.workflows.interventions import held_out
from stethos.workflows.reading import encoded_as, provenance_of, read

_FEWEST_LAYERS = 3
_FEWEST_GROUPS = 4  # of a class, on each side of the split


def run(request: Request, model: Any) -> ConceptMap:
    """`model` is the request's, opened."""
    data, options = request.data, request.options
    activations = read(model, data.examples, options)
    _check(activations, len(data))
    origin = activations.origin
    mapped, cued, ablated = np.random.default_rng(request["seed"]).spawn(3)
    mapping = Mapping.of(request, activations, np.arange(len(data)), mapped)
    provenance = provenance_of(model, request.source, data.examples, options, request.settings)
    found = verdict(
        mapping, request["threshold"], model=provenance.model.strip("<>"), label=request.name
    )
    tokenizer = getattr(model, "tokenizer", None)
    cues, notes = surface_cues(data, origin.tokens if origin else None, tokenizer, cued)
    outliers = outlier_notes(mapping)
    notes += [*outliers, *data.notes, *(origin.notes if origin else [])]
    if request.task and request.task.continuations:
        notes += request.task.continuations.notes
    present = found.code in ("settles", "unsettled")
    cautions = ["one component swamps the states, as the notes explain"] if outliers else []
    if present:
        notes += edge_notes(mapping)
        if confounds := " and ".join(cue.name for cue in cues if cue.confound):
            cautions.append(f"the classes also differ in {confounds}")
    if cautions:
        found = Verdict(code=found.code, text=f"{found.text} Beware: {', and '.join(cautions)}.")
    if found.code == "unsettled":
        notes += noise_notes(mapping, request["threshold"])
    if undefined := np.array(mapping.layers)[~mapping.trace.defined].tolist():
        listed = ", ".join(map(str, undefined))
        notes.append(f"Undefined layers, where the classes have one mean state: {listed}.")
    ablation = in_sample = None
    if request["ablate"] and present:
        try:
            ablation, in_sample = _ablations(request, model, activations, mapping, ablated)
        except _CannotAblateError as reason:
            notes.append(f"Nothing was ablated: {reason}.")
    site = origin.settings["site"] if origin else "block"
    files = mapping.files(
        model=provenance.model, fingerprint=provenance.fingerprint, site=site, label=request.name
    )
    return ConceptMap(
        verdict=found,
        notes=notes,
        provenance=provenance,
        label=request.name,
        classes=list(data.labels.classes),
        rows=len(data),
        site=site,
        attention=_attention(model.config.get_text_config()) if tokenizer else None,
        rule=request["rule"],
        threshold=request["threshold"],
        cues=cues,
        ablation=ablation,
        in_sample=in_sample,
        **mapping.fields(),
    ).with_files(files)


def _check(activations: Activations, rows: int) -> None:
    if len(activations) != rows:
        raise InputError("geometry takes one state for each text. Capture with another --pool.")
    if len(activations.layers) < _FEWEST_LAYERS or (np.diff(activations.layers) != 1).any():
        raise InputError(
            f"geometry follows a direction through {_FEWEST_LAYERS} or more layers in a row, and "
            f"these are {activations.layers}. Give every layer."
        )


class _CannotAblateError(Exception):
    """The map stands without its test."""


def _ablations(
    request: Request,
    model: Any,
    activations: Activations,
    whole: Mapping,
    random: np.random.Generator,
) -> tuple[Ablation, Ablation | None]:
    data, options = request.data, request.options
    if not hasattr(model, "tokenizer"):
        raise _CannotAblateError("that takes a language model and texts")
    if options["layers"] or options["site"] != "block":
        raise _CannotAblateError("that takes every block, without --layers or --site")
    from stethos.engine.stack import Stack
    from stethos.studies.geometry.ablation import ablate
    from stethos.workflows.concept import Concept

    if Stack.of(model).answers:
        raise _CannotAblateError("an encoder-decoder takes edits in its encoder, without --blocks")
    held = held_out(data, request["judged"], random)
    for part in (held, ~held):
        counts = [len(set(data.groups[part & (data.labels.values == k)])) for k in (0, 1)]
        if min(counts) < _FEWEST_GROUPS:
            raise _CannotAblateError(
                f"each class needs {_FEWEST_GROUPS} groups to fit on and as many to hold out. Add "
                "groups, raise --judged, or use a finer --group"
            )
    pool = options["pool"] or default_pool(model)
    encoded = encoded_as(model, data.examples.required_prompts(), options, pool)
    fitted = Mapping.of(request, activations, np.flatnonzero(~held), random, splits=0)
    side = Concept.of(data, encoded, held).side(held=True)
    found = ablate(request, model, fitted, side, random, fitted_rows=(~held).sum(), held_out=True)
    if found is None:
        raise _CannotAblateError("the held-out classes have one mean state, and nothing to lose")
    if not request["in_sample"]:
        return found, None
    side = Concept.of(data, encoded, held | True).side(held=True)
    return found, ablate(request, model, whole, side, random, fitted_rows=len(data), held_out=False)


def _attention(config: Any) -> str:
    if not (heads := getattr(config, "num_attention_heads", None)):
        return "none"
    shared = getattr(config, "multi_query", False)
    fewer = (getattr(config, "num_key_value_heads", None) or heads) < heads
    return "grouped-query" if shared or fewer else "multi-head"
