"""The rule that turns scores into a verdict, and its sentence."""

from stethos.reports.blocks import percent
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL, STRONG_AUROC
from stethos.studies.probe.result import Baseline, ControlledScores, Scores, Transfer
from stethos.workflows.balances import Balance, balance_warning

STRONG_R2 = 0.25  # what STRONG_AUROC is for classes


def verdict(
    scores: ControlledScores,
    p_value: float,
    baselines: list[Baseline],
    balances: list[Balance],
    elsewhere: list[Transfer],
    *,
    model: str,
    label: str,
    place: str,
    unit: str,
) -> Verdict:
    """The first baseline is the constant one, which the p-value has already dealt with."""
    strength = scores.auroc or scores.r2
    how_well = _how_well(scores, unit)
    if p_value >= LEVEL or (scores.r2 and scores.r2.value <= 0):
        if not strength or strength.high >= (STRONG_AUROC if scores.auroc else STRONG_R2):
            return Verdict(
                code="inconclusive",
                text=f"There is too little data to tell whether {model} represents “{label}”: the "
                f"probe {how_well}, which could be chance (p = {p_value:.2f}).",
            )
        return Verdict(
            code="not_found",
            text=f"“{label}” was not found in {model}: with the best layer, the probe {how_well}, "
            "which is no better than chance allows.",
        )
    control = scores.control_accuracy or scores.control_r2
    against = f"{_written(control, scores)} for the control" if control else "chance"
    rival = min(baselines[1:] or baselines, key=lambda baseline: baseline.margin.low)
    if len(baselines) > 1 and not rival.beaten:
        return Verdict(
            code="surface",
            text=f"“{label}” can be read from {model} at {place}, but no better than from surface "
            f"cues: the probe {how_well}, and does not clearly beat {rival.name} "
            f"({_compared(rival, scores)}).",
        )
    fit = rival.accuracy or rival.r2
    # Where one class is rare, accuracy hides a lead that AUROC shows.
    hidden = scores.accuracy and fit and scores.accuracy.low <= fit.value
    lead = f" Its lead is in ranking: {_compared(rival, scores)}." if hidden else ""
    inverted = ", ".join(test.name for test in elsewhere if test.inverted)
    return Verdict(
        code="encoded",
        text=f"{model} represents “{label}”, best at {place}: the probe {how_well}, against "
        f"{against} and {_written(fit, scores)} for the closest baseline ({rival.name}).{lead}"
        + (f" But it is inverted on {inverted}." if inverted else "")
        + balance_warning(balances),
    )


def _written(estimate: Estimate | None, scores: Scores) -> str:
    value = estimate.value if estimate else 0
    return percent(value) if scores.accuracy else f"{value:z.2f}"


def _how_well(scores: Scores, unit: str) -> str:
    if fit := scores.accuracy:
        interval = f"95% interval {percent(fit.low)} to {percent(fit.high)}"
        return f"is right on {percent(fit.value)} of held-out {unit}s ({interval})"
    return f"has an R² of {scores.r2} on held-out {unit}s"


def _compared(rival: Scores, scores: Scores) -> str:
    mine, theirs = scores.auroc or scores.r2, rival.auroc or rival.r2
    if not (mine and theirs):
        return "too few rows to compare"
    return f"{'AUROC' if scores.auroc else 'R²'} {mine.value:.2f} against its {theirs.value:z.2f}"
