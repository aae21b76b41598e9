"""The rule that turns consistency into a verdict, and its sentence."""

from stethos.reports.blocks import percent
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL
from stethos.studies.ccs.result import Baseline

STRONG_SHARE = 0.75  # an interval that reaches it has not ruled out a strong finding


def verdict(
    model: str,
    layer: int,
    consistency: Estimate,
    p_value: float,
    accuracy: Estimate | None,
    baselines: list[Baseline],
) -> Verdict:
    """Labels have no say in the code. They say whether what was found is truth."""
    share = f"{percent(consistency.value)} of held-out pairs"
    if p_value >= LEVEL or consistency.low <= 0.5:
        unclear = consistency.high >= STRONG_SHARE
        opening = "There are too few pairs to tell whether there is a" if unclear else "There is no"
        return Verdict(
            code="inconclusive" if unclear else "not_found",
            text=f"{opening} consistent direction in {model} that this search can find: the best "
            f"calls just one side true in {share}, where chance is 50%.",
        )
    text = f"{model} has a consistent direction at layer {layer}: it calls just one side true "
    text += f"in {share}."
    if accuracy is None:
        text += " Without labels, it may be any feature that flips between the sides."
    elif accuracy.low <= 0.5:
        unclear = accuracy.high >= STRONG_SHARE
        doubt = "There are too few pairs to tell whether it is" if unclear else "But it is not"
        text += f" {doubt} truth: it matches the labels on {percent(accuracy.value)}."
    else:
        others = ", ".join(f"{found.name} {percent(found.accuracy.value)}" for found in baselines)
        text += f" It matches the labels on {percent(accuracy.value)} ({others})."
    return Verdict(code="consistent", text=text)
