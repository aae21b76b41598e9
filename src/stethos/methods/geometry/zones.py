"""Allocation zones and their handoffs. Layers are positions in the curves that are given."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.signal import find_peaks

from stethos.stats.measures import Array

Rule = Literal["paper", "library"]
# Both are shares of the highest separation.
_LEAST_PROMINENCE = 0.005
_LEAST_VALLEY = 0.03


@dataclass(frozen=True)
class Zone:
    start: int
    peak: int
    end: int
    score: float
    handoff: int
    probe: int  # whose direction is the settled probe
    settled: bool  # if not, the handoff only stands in for one
    steady_since: int | None  # no step from this layer to the handoff turns by the threshold


def zones(
    separation: Array,
    coherence: Array,
    velocity: Array,
    *,
    first: int = 0,
    rule: Rule = "paper",
    threshold: float = 0.05,
) -> list[Zone]:
    """Zones that cover every layer from `first`."""
    last, blocks = len(separation) - 1, slice(first, None)
    prominences = {first + at: rise for at, rise in _peaks(separation[blocks]).items()}
    peaks = list(prominences)
    ends = [*map(lambda a, b: a + int(separation[a:b].argmin()), peaks, peaks[1:]), last]
    starts = [first, *(end + 1 for end in ends[:-1])]
    found = []
    for start, peak, end, following in zip(starts, peaks, ends, [*peaks[1:], last], strict=True):
        score = prominences[peak] / separation[blocks].mean()
        score *= 1 + coherence[peak] / coherence[blocks].mean()
        score *= np.sqrt((end - start + 1) / (last - first + 1))
        if rule == "library":
            handoff, probe = min(end + 1, last), end
        else:
            searched = np.arange(min(peak + 1, last), following + 1)
            # Every layer under the threshold ties, and the first of them wins.
            speeds = np.where(velocity[searched] < threshold, 0, velocity[searched])
            handoff = probe = int(searched[speeds.argmin()])
        settled = bool(velocity[handoff] < threshold)
        since = int(np.flatnonzero(velocity[:handoff] >= threshold).max(initial=0))
        found.append(
            Zone(
                start, peak, end, float(score), handoff, probe, settled, since if settled else None
            )
        )
    return found


def _peaks(curve: Array) -> dict[int, float]:
    """Each peak's prominence. Of two with only a shallow valley between, the higher stays."""
    top = curve.max()
    places, facts = find_peaks(curve, prominence=_LEAST_PROMINENCE * top, distance=2)
    kept: dict[int, float] = {}
    for place, prominence in zip(places.tolist(), facts["prominences"], strict=True):
        if kept:
            before = max(kept)
            valley = min(curve[before], curve[place]) - curve[before:place].min()
            if valley < _LEAST_VALLEY * top:
                if curve[place] <= curve[before]:
                    continue
                del kept[before]
        kept[place] = prominence
    return kept or {int(curve.argmax()): float(np.ptp(curve))}
