"""The rule that turns a map into a verdict, and its sentence."""

from stethos.reports.result import Verdict
from stethos.studies.geometry.mapping import LEVEL, Mapping

MARGIN = 0.5  # of separation: "no concept" must rule out this much
_SWAMPED = 0.95  # of coherence
_WIDE_APART = 4  # classes this separate make such a component by themselves


def verdict(mapping: Mapping, threshold: float, *, model: str, label: str) -> Verdict:
    zone, trace, p_value = mapping.main, mapping.trace, mapping.p_values.min()
    if p_value > LEVEL:
        if mapping.most_separation >= MARGIN:
            return Verdict(
                code="inconclusive",
                text=f"There is too little data to tell whether {model} separates “{label}”: "
                f"shuffled labels do as well too often (p = {p_value:.2g}), but a separation of "
                f"{mapping.most_separation:.2f} is not ruled out. Add pairs or groups.",
            )
        return Verdict(
            code="no_concept",
            text=f"There is no sign of “{label}” in {model}: no layer separates its classes "
            f"clearly better than shuffled labels do (p = {p_value:.2g}). Take its zones and "
            "direction for noise.",
        )
    peak, handoff = mapping.layers[zone.peak], mapping.layers[zone.handoff]
    separation, velocity = trace.real.separation[0], trace.real.velocity[0, zone.handoff]
    found = (
        f"Its main zone peaks at layer {peak} (separation {separation[zone.peak]:.2f}, against "
        f"{trace.shuffled.separation[:, zone.peak].mean():.2f} for shuffled labels)"
    )
    if zone.settled:
        return Verdict(
            code="settles",
            text=f"“{label}” settles in {model} at layer {handoff}. {found}, and at the handoff "
            f"the direction's angular velocity is {velocity:.3f}, under {threshold:g}.",
        )
    return Verdict(
        code="unsettled",
        text=f"“{label}” is in {model}, but does not settle. {found}, and the direction is still "
        f"turning after that: layer {handoff} stands in for the handoff, with an angular velocity "
        f"of {velocity:.3f} where settling takes under {threshold:g}.",
    )


def edge_notes(mapping: Mapping) -> list[str]:
    separation = mapping.trace.real.separation[0]
    highest = mapping.first + int(separation[mapping.first :].argmax())
    if any(zone.peak == highest for zone in mapping.zones):
        return []
    return [
        f"Separation is highest at layer {mapping.layers[highest]} ({separation[highest]:.2f}), "
        "which is no zone's peak: a peak needs lower layers on both sides."
    ]


def outlier_notes(mapping: Mapping) -> list[str]:
    """Separation is against the total variance, which a few huge states can swamp."""
    swamped = mapping.trace.coherence[0, mapping.first :] > _SWAMPED
    if swamped.mean() < 0.5 or mapping.trace.real.separation[0, mapping.main.peak] > _WIDE_APART:
        return []
    return [
        f"One component holds over {_SWAMPED:.0%} of the variance in {swamped.sum()} layers, and "
        "it can hide a concept or pass for a steady direction. Some models make a text's first "
        "full stop an outlier: if that is the token read, try --template 'Read this. {text}'."
    ]


def noise_notes(mapping: Mapping, threshold: float) -> list[str]:
    """Whether the turning could be that of a steady direction, seen through too few rows."""
    at = mapping.main.handoff
    if (mapping.trace.velocity_without_noise(at) or 0) >= threshold:
        return []
    return [
        f"Sampling noise could account for the turning at layer {mapping.layers[at]}, where "
        f"directions from two halves of the data have a cosine of "
        f"{mapping.trace.stability[:, at].mean():.2f}. With more rows it may settle."
    ]
