"""The rule that turns a steering run's figures into a verdict."""

from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate


def verdict(
    effect: Estimate,
    control: Estimate,
    excess: Estimate,
    *,
    doubt: str | None,
    fluent: bool,
    strength: float,
    margin: float,
    model: str,
    label: str,
) -> Verdict:
    """`doubt` says why this direction cannot be told from an arbitrary one, if it cannot."""
    figures = f"by {effect} at strength ±{strength:g}, where the control moves it by {control}"
    if not fluent:
        text = f"Even strength {strength:g} harms ordinary text too much. Try smaller --strengths."
    elif -margin < effect.low and effect.high < margin:
        return Verdict(
            code="no_effect",
            text=f"Adding “{label}” does not steer {model}: it moves the response {figures}.",
        )
    elif doubt:
        text = f"The response moves {figures}, but {doubt}."
    elif excess.low > 0 and effect.value >= margin:
        return Verdict(
            code="steers", text=f"Adding “{label}” steers {model}: it moves the response {figures}."
        )
    elif effect.high < 0:
        text = f"Adding “{label}” moves the response the other way: {figures}."
    else:
        text = (
            f"Adding “{label}” is not clearly ahead of the control: the response moves {figures}."
        )
    return Verdict(code="inconclusive", text=text)
