"""What a survey's cells say together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import Any

from stethos.reports.result import Verdict
from stethos.studies.geometry.result import Ablation, Cell, ConceptDepth, Contest

_RIVALS = ("peak", "late", "last", "depth", "other_width", "shuffled", "random")
_FOUND = ("settles", "unsettled")


def contests(cells: Sequence[Cell]) -> Iterator[Contest]:
    """Against every rival, and against the peak for each kind of attention too."""
    from scipy.stats import wilcoxon

    kinds = sorted({cell.attention for cell in cells if cell.attention})
    matches = [*product(_RIVALS, [None]), *product(["peak"], kinds if len(kinds) > 1 else [])]
    ways: Any = product(("held-out", "in-sample"), ("retained", "divergence", "task"), matches)
    for scored, measure, (rival, attention) in ways:
        gains: dict[str, list[float]] = {}
        for cell in cells:
            gain = _gain(cell.ablation if scored == "held-out" else cell.in_sample, rival, measure)
            if gain and attention in (None, cell.attention):  # a gain of 0 is a tie
                gains.setdefault(cell.model, []).append(gain)
        if every := [gain for own in gains.values() for gain in own]:
            means = [mean for own in gains.values() if (mean := fmean(own))]
            yield Contest(
                rival=rival,
                measure=measure,
                scored=scored,
                attention=attention,
                cells=len(every),
                wins=sum(gain > 0 for gain in every),
                gain=fmean(every),
                models=len(gains),
                p_value=wilcoxon(means).pvalue if len(means) > 1 else 1,
            )


def _gain(ablation: Ablation | None, rival: str, measure: str) -> float | None:
    if ablation is None or rival not in ablation.arms:
        return None
    if measure == "retained" and ablation.arms["handoff"].at_readout:
        return None
    effect = getattr(ablation.arms[rival], measure)
    return effect and effect.gain.value


def depths(cells: Sequence[Cell]) -> Iterator[ConceptDepth]:
    for concept in dict.fromkeys(cell.concept for cell in cells):
        if own := [cell for cell in cells if cell.concept == concept and cell.verdict in _FOUND]:
            handoffs = [cell.handoff / cell.depth for cell in own]
            yield ConceptDepth(
                concept=concept,
                models=len(own),
                settled=sum(cell.verdict == "settles" for cell in own),
                handoff_depth=fmean(handoffs),
                shallowest=min(handoffs),
                deepest=max(handoffs),
                peak_depth=fmean(cell.peak / cell.depth for cell in own),
                entry_exit_cosine=fmean(cell.entry_exit_cosine for cell in own),
            )


def verdict(cells: Sequence[Cell], contests: Sequence[Contest]) -> Verdict:
    """The commonest verdict. A tie goes to the one that claims less."""
    counts = Counter(cell.verdict for cell in cells)
    code = max(("inconclusive", "no_concept", "unsettled", "settles"), key=counts.__getitem__)
    text = (
        f"The concept was found in {sum(counts[k] for k in _FOUND)} of {len(cells)} combinations "
        f"of model and concept, and settles in {counts['settles']}."
    )
    for c in contests:
        if (c.rival, c.measure, c.scored, c.attention) == ("peak", "retained", "held-out", None):
            test = f" (Wilcoxon p = {c.p_value:.2g} over {c.models} models)" * (c.models > 1)
            text += (
                f" On held-out groups, ablating at the handoff removed more separation than at the "
                f"peak in {c.wins} of {c.cells}{test}."
            )
    return Verdict(code=code, text=text)
