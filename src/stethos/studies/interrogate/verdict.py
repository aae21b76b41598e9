"""The rule that turns scores into a verdict, and its sentence."""

from stethos.data.wording import counted
from stethos.reports.blocks import percent
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL, STRONG_AUROC


def unlabelled_verdict(flagged: int, scored: int, calibrated: bool, doubts_all: bool) -> Verdict:
    count = f"{flagged:,} of {counted(scored, 'answer')} {'is' if flagged == 1 else 'are'} flagged"
    if calibrated:
        text = f"{count} as likely to be made up, by a calibration from an earlier run."
        return Verdict(code="calibrated", text=text)
    worth = (
        "The model doubts nearly all of them, so do not trust their order: it can be worse than "
        "chance."
        if doubts_all
        else "With no labels the risk is uncalibrated: it ranks the answers, but is not a "
        "probability."
    )
    return Verdict(
        code="uncalibrated",
        text=f"{count} as doubtful. {worth} Give --gold or --label to measure and calibrate the "
        "risk.",
    )


def labelled_verdict(
    rate: Estimate, auroc: dict[str, Estimate], p_value: float, over_length: Estimate | None
) -> Verdict:
    """`over_length` is the default risk's AUROC less that of length, taken the way that helps."""
    made_up = f"{percent(rate.value)} of the answers are made up"
    if "combined" not in auroc or not over_length:
        return Verdict(code="inconclusive", text=f"{made_up}, so there is nothing to tell apart.")
    own, length = auroc["combined"], auroc["length"].value
    if p_value >= LEVEL and own.high >= STRONG_AUROC:
        return Verdict(
            code="inconclusive",
            text=f"{made_up}. There is too little data to tell whether the default risk finds "
            f"them: its AUROC is {own}.",
        )
    if p_value >= LEVEL:
        return Verdict(
            code="not_found",
            text=f"{made_up}, and the default risk does not find them: its AUROC of {own} is no "
            "better than chance allows.",
        )
    baseline = f"{max(length, 1 - length):.2f} for their length alone"
    if over_length.low <= 0:
        return Verdict(
            code="surface",
            text=f"{made_up}. The default risk finds them with an AUROC of {own}, which is not "
            f"clearly better than {baseline}.",
        )
    plain = (
        f"{auroc['interrogate'].value:.2f} for InterrogateLLM and "
        if "interrogate" in auroc
        else ""
    )
    return Verdict(
        code="detected",
        text=f"{made_up}. The default risk, which sees no labels, finds them with an AUROC of "
        f"{own}, against {plain}{baseline}.",
    )
