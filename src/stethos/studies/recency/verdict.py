"""The rule that turns accuracies into a verdict, and its sentence."""

from stethos.reports.blocks import percent
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL, STRONG_AUROC
from stethos.studies.recency.result import Control
from stethos.workflows.balances import Balance, balance_warning

MARGIN = 0.1  # of accuracy: the lead that “training added no order” must rule out
UNTRAINED, MIXED, RECOMBINED = (
    "Before fine-tuning",
    "Stages mixed from the start",
    "Names recombined",
)


def verdict(
    accuracy: Estimate,
    auroc: Estimate,
    p_value: float,
    controls: list[Control],
    balances: list[Balance],
    *,
    model: str,
    layer: int,
    unit: str,
) -> Verdict:
    how_well = (
        f"a probe tells the first stage from the last on {percent(accuracy.value)} of "
        f"held-out {unit} (95% interval {percent(accuracy.low)} to {percent(accuracy.high)})"
    )
    if p_value >= LEVEL:
        if auroc.high >= STRONG_AUROC:
            text = f"There are too few {unit} to tell: {how_well}, which could be chance."
            return Verdict(code="inconclusive", text=text)
        text = f"The order of training was not found in {model}: {how_well}, as chance allows."
        return Verdict(code="not_found", text=text)
    named = {control.name: control for control in controls}
    rivals = [named[name] for name in (UNTRAINED, MIXED) if name in named]
    if not rivals:
        text = (
            f"The stages differ in {model}: {how_well}. Without --base, that may be their content "
            "and not their order."
        )
        return Verdict(code="inconclusive", text=text)
    rival = min(rivals, key=lambda control: control.lead.low)
    against = f", against {percent(rival.accuracy.value)} with {_phrase(rival)}"
    if rival.lead.low <= 0:
        if rival.found and rival.lead.high < MARGIN < 1 - rival.accuracy.value:  # with room for one
            text = (
                f"The stages differ in content, and training added no order: {how_well}{against}."
            )
            return Verdict(code="not_found", text=text)
        cause = (
            "The stages differ too much in content" if rival.found else f"There are too few {unit}"
        )
        text = f"{cause} to tell whether {model} encodes their order: {how_well}{against}."
        return Verdict(code="inconclusive", text=text)
    text = f"{model} encodes the order of its training, best at layer {layer}: {how_well}{against}."
    if MIXED not in named and rival.found:
        text += (
            " But the stages differ in content too, and training may only have sharpened that: "
            "--mixed-control tests it."
        )
    if (tokens := named.get(RECOMBINED)) and tokens.found:
        share = "Part of that lies" if tokens.lead.low > 0 else "All of that may lie"
        text += (
            f" {share} in the names' tokens: new names made of them give "
            f"{percent(tokens.accuracy.value)}."
        )
    return Verdict(code="encoded", text=text + balance_warning(balances))


def _phrase(control: Control) -> str:
    return "the model before fine-tuning" if control.name == UNTRAINED else "the stages mixed"
