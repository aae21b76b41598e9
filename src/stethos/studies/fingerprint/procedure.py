"""Score the suspect against the base, and against what unrelated models reach."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stethos.errors import InputError
from stethos.methods.similarity.layers import Layer
from stethos.methods.similarity.measures import measure_named
from stethos.methods.similarity.shares import Shares
from stethos.reports.blocks import written
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure, average
from stethos.studies.fingerprint.result import FingerprintResult, Match
from stethos.workflows.lineup import Lineup
from stethos.workflows.maps import cells_of
from stethos.workflows.pairing import Side, read_paired

LEAST_LEAD = 1 / 3
FEWEST_GROUPS = 30
_LEVELLED = 10  # principal components
_COPY = 0.98  # no unrelated model scores this high


def run(lineup: Lineup, settings: dict[str, Any]) -> FingerprintResult:
    paired, shares = read_paired(lineup), Shares()
    layers = dict.fromkeys(side.layers[n] for side in paired.sides for n in side.judged)
    aside = shares.dominant([*layers, *(layer.standardised() for layer in layers)])
    kept, shares = np.delete(np.arange(len(paired)), aside), Shares()
    rest = {layer: _levelled(layer.take(kept).standardised()) for layer in layers}
    suspect, base, *unrelated = (
        replace(side, layers={n: rest[side.layers[n]] for n in side.judged})
        for side in paired.sides
    )
    suspect = replace(suspect, name=suspect.name + " (the suspect)" * (suspect.name == base.name))
    groups = paired.groups[kept]
    match, score, cells = _match(suspect, base, shares, groups)
    references = [
        _match(*pair, shares, groups)[:2]
        for other in unrelated
        for pair in ((other, base), (suspect, other))
    ]
    reference, bar = max(references, key=lambda found: found[1].value, default=(None, None))
    lead = _lead(score, bar) if bar and bar.value < _COPY else None
    return FingerprintResult(
        verdict=_verdict(match, reference, lead, len(np.unique(groups))),
        notes=paired.notes,
        provenance=paired.provenance(settings),
        base=base.source,
        base_fingerprint=base.fingerprint,
        rows=len(kept),
        set_aside=list(map(paired.where, aside.tolist())),
        match=match,
        references=[found for found, _ in references],
        reference=reference,
        lead=lead,
        layers=[list(suspect.layers), list(base.layers)],
        map=cells_of(cells),
    )


def _levelled(layer: Layer) -> Layer:
    """With its widest directions cut down. Any model learns those, so they say little."""
    left, sizes, _ = torch.linalg.svd(layer.states, full_matrices=False)
    rank = int((sizes > 1e-4 * sizes[0]).sum())
    return replace(layer, states=left * sizes.clamp(max=sizes[min(_LEVELLED, rank // 4)]))


def _match(
    model: Side, against: Side, shares: Shares, groups: Array
) -> tuple[Match, Measure, Array]:
    xs, ys = list(model.layers.values()), list(against.layers.values())
    cells = measure_named("cka").map(xs, ys)
    best = {i: int(np.nanargmax(row)) for i, row in enumerate(cells) if np.isfinite(row).any()}
    if not best:
        raise InputError(
            f"Nearly all rows have the same state in {model.name} or {against.name}. "
            "Give more varied texts."
        )
    score = average([shares.estimate(xs[i], ys[j], groups)[0] for i, j in best.items()])
    found = Match(
        model=model.name,
        against=against.name,
        score=score.estimate(-1, 1),
        layers=[list(model.layers)[i] for i in best],
        partners=[list(against.layers)[j] for j in best.values()],
        by_layer=[cells[pair] for pair in best.items()],
    )
    return found, score, cells


def _lead(score: Measure, bar: Measure) -> Estimate:
    room = 1 - bar.value
    lead = (score.value - bar.value) / room
    return Measure(lead, (score.influence - (1 - lead) * bar.influence) / room).estimate(most=1)


def _verdict(match: Match, reference: Match | None, lead: Estimate | None, groups: int) -> Verdict:
    suspect, base, score = match.model, match.against, written(match.score.value)
    scores = f"{suspect} scores {score} against {base}"
    if reference is None:
        text = f"{scores}, which means nothing alone. Add a model like them with --unrelated."
        return Verdict(code="inconclusive", text=text)
    bar = f"{reference.model} against {reference.against} scores {written(reference.score.value)}"
    if lead is None:
        text = (
            f"{scores}, but {bar}, as only a copy would. Give an --unrelated model that is no "
            "relative of either, and more varied texts."
        )
        return Verdict(code="inconclusive", text=text)
    if groups < FEWEST_GROUPS:
        text = f"{scores}, on too few different texts to judge: {groups}. Give about 200."
        return Verdict(code="inconclusive", text=text)
    evidence = f"it scores {score}, where {bar} (a lead of {written(lead)})"
    if lead.low >= LEAST_LEAD:
        return Verdict(code="derived", text=f"{suspect} looks derived from {base}: {evidence}.")
    if lead.high < LEAST_LEAD:
        text = f"{suspect} shows no sign of descent from {base}: {evidence}."
        return Verdict(code="unrelated", text=text)
    text = f"These rows do not show whether {suspect} is derived from {base}: {evidence}."
    return Verdict(code="inconclusive", text=text)
