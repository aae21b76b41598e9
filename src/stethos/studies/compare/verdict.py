"""The rule that turns a comparison into a sentence."""

from collections.abc import Sequence

from stethos.reports.blocks import percent, written
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL
from stethos.studies.compare.result import Audit, Behaviour, Null, Probes

HIGH = 0.8
FEWEST_GROUPS = 8


def changes(behaviour: Behaviour | None, probes: Probes | None) -> list[str]:
    """What the second model does otherwise than the first, as clauses."""
    found = []
    if behaviour and behaviour.changed:
        found.append(_predictions(behaviour))
    if probes and probes.changed:
        before, after = (written(best.value) for best in probes.best)
        found.append(f"a probe's {probes.metric} on “{probes.label}” goes from {before} to {after}")
    return found


def _predictions(behaviour: Behaviour) -> str:
    choice = "next token" if behaviour.predicts == "token" else "class"
    return (
        f"they agree on the {choice} {percent(behaviour.agreement.value)} of the time, "
        f"with a divergence of {written(behaviour.divergence)} nats"
    )


def verdict(
    names: Sequence[str],
    cka: Estimate,
    null: Null | None,
    audit: Audit,
    behaviour: Behaviour | None,
    probes: Probes | None,
    *,
    rows: str,
) -> Verdict:
    both, score = " and ".join(names), f"CKA {written(cka)} at matched layers"
    changed = ", and ".join(changes(behaviour, probes))
    if shift := audit.fragile:
        without = "undefined" if shift.cka_without is None else written(shift.cka_without)
        text = (
            f"Do not trust this map of {both}: {len(audit.set_aside):,} of the {rows} decide it. "
            f"Layers {shift.layer} and {shift.other_layer} have a CKA of {shift.cka:.3f} with "
            f"them, and {without} without."
        )
        return Verdict(
            code="fragile", text=text + f" Behaviour differs: {changed}." * bool(changed)
        )
    if changed and cka.value >= HIGH:
        text = f"{both} look alike ({score}), but their behaviour differs: {changed}."
        return Verdict(code="different", text=text)
    if changed:
        text = f"{both} differ in geometry ({score}) and in behaviour: {changed}."
        return Verdict(code="different", text=text)
    if null is None:
        text = (
            f"There are too few independent rows to compare {both}: {score} cannot be tested. "
            f"Give at least {FEWEST_GROUPS} different texts or groups."
        )
        return Verdict(code="inconclusive", text=text)
    same = f"; {_predictions(behaviour)}" if behaviour else ""
    if cka.high < HIGH:
        beyond = "more" if null.p_value <= LEVEL else "no more"
        text = (
            f"{both} differ in geometry: {score}. Their best pair of layers shares {beyond} "
            f"than chance gives (p = {null.p_value:.2g}){same}."
        )
        return Verdict(code="different", text=text)
    if cka.low >= HIGH and null.p_value <= LEVEL:
        untested = "" if behaviour else " Their predictions were not compared."
        text = f"{both} are alike: {score}, and no few rows decide it{same}.{untested}"
        return Verdict(code="similar", text=text)
    text = (
        f"These rows do not show whether {both} are alike: {score} (p = {null.p_value:.2g}), "
        f"where alike takes {HIGH}{same}. More rows would narrow it."
    )
    return Verdict(code="inconclusive", text=text)
