"""Which direction each ablation removes, and where. Layer k is the output of block k."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from stethos.methods.geometry.zones import Zone

WIDE = 3
_NARROW_BEYOND = 0.85  # of the depth
_LATE = 0.75
_MOST_ZONES_FOR_EVERY_SUBSET = 3


@dataclass(frozen=True)
class Cut:
    probe: int  # the layer whose direction is removed
    sites: range


def adaptive_width(handoff: int, depth: int) -> int:
    return 1 if handoff - 1 > _NARROW_BEYOND * depth else WIDE


def at_handoff(zone: Zone, width: int, readout: int) -> Cut:
    """It stops short of the layer that is read, where removing a direction proves nothing."""
    stop = max(min(zone.handoff + width, readout), zone.handoff + 1)
    return Cut(zone.probe, range(zone.handoff, stop))


def rivals(main: Zone, zones: Sequence[Zone], depth: int, width: int | None) -> dict[str, Cut]:
    """The handoff and what it is compared with. All but `other_width` have as many sites."""
    handoff = at_handoff(main, width or adaptive_width(main.handoff, depth), depth)
    count = len(handoff.sites)

    def own(layer: int) -> Cut:
        start = min(layer, depth - count)
        return Cut(layer, range(start, start + count))

    cuts = {
        "handoff": handoff,
        "peak": handoff if main.peak == main.handoff else own(main.peak),
        "late": own(max(1, round(_LATE * depth))),
        "last": Cut(depth, range(depth - count + 1, depth + 1)),
    }
    if others := set(range(1, depth - count + 1)) - {zone.handoff for zone in zones}:
        # Of two as near, the deeper: it has fewer layers to recover in, so it is the harder rival.
        cuts["depth"] = own(min(others, key=lambda layer: (abs(layer - main.handoff), -layer)))
    if (other := at_handoff(main, 1 if count > 1 else WIDE, depth)) != handoff:
        cuts["other_width"] = other
    return cuts


def relay(zones: Sequence[Zone], depth: int, width: int | None) -> dict[tuple[int, ...], list[Cut]]:
    """Subsets of the zones, by their positions. Of many zones: each, all but the last, and all."""
    deepest, count = zones[-1].handoff, len(zones)
    if count < 2 or zones[-2].handoff == deepest:
        return {}
    cuts = [
        at_handoff(zone, width or adaptive_width(zone.handoff, depth), readout)
        for zone, readout in zip(zones, [deepest] * (count - 1) + [depth], strict=True)
    ]
    if count <= _MOST_ZONES_FOR_EVERY_SUBSET:
        subsets = [s for size in range(1, count + 1) for s in combinations(range(count), size)]
    else:
        subsets = [*combinations(range(count), 1), tuple(range(count - 1)), tuple(range(count))]
    return {subset: [cuts[k] for k in subset] for subset in subsets}
