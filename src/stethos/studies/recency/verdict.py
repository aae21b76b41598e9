"""The rule that turns accuracies into a verdict, and its sentence."""

from stethos.reports.blocks import percent
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL, STRONG_AUROC
from stethos.studies.recency.result import Control
from stethos.workflows.balances import Balance, balance_warning

CEILING = 0.95  # a control this accurate leaves no room for a lead
MARGIN = 0.1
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
    rival = min(rivals, key=lambda control: control.lead.low, default=None)
    against = f", against {percent(rival.accuracy.value)} with {_phrase(rival)}" if rival else ""
    if rival and rival.lead.low <= 0:
        if rival.accuracy.value < CEILING and rival.lead.high < MARGIN and rival.found:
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
    if (tokens := named.get(RECOMBINED)) and tokens.found:
        share = "Part of that" if tokens.lead.low > 0 else "That"
        text += (
            f" {share} lies in the names' tokens: new names made of them give "
            f"{percent(tokens.accuracy.value)}."
        )
    return Verdict(code="encoded", text=text + balance_warning(balances))


def _phrase(control: Control) -> str:
    return "the model before fine-tuning" if control.name == UNTRAINED else "the stages mixed"
