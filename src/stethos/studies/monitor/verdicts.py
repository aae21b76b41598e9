"""The rules that turn a monitor's figures into a verdict, and its sentence."""

from stethos.reports.blocks import percent
from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.studies.monitor.result import Control
from stethos.studies.monitor.spec import Spec

USELESS = "weak"


def fit_verdict(spec: Spec, auroc: Estimate, rivals: list[Control]) -> Verdict:
    what, does = f"The monitor of {spec.lesson.alarm()} at layer {spec.layer}", performance(spec)
    if auroc.low <= 0.5 or spec.recall.low <= spec.fpr.high:
        return Verdict(code=USELESS, text=f"{what} is not clearly better than chance: it {does}.")
    rival = min(rivals, key=lambda control: control.margin.low)
    ranking = f"AUROC {auroc.value:.2f} against {rival.auroc.value:.2f}"
    baseline = f"the {rival.name} baseline ({ranking})"
    if rival.margin.low <= 0:
        text = f"{what} {does}, but does not clearly beat {baseline}, which needs no model."
        return Verdict(code="surface", text=text)
    return Verdict(code="ready", text=f"{what} {does}, and beats {baseline}.")


def performance(spec: Spec) -> str:
    recall, bound = spec.recall, spec.lesson.goal.max_fpr
    negatives = "negative generations" if spec.reading.window else "negatives"
    alarms = (
        f"at most {percent(bound)} of {negatives}, at 95% confidence"
        if bound
        else f"{percent(spec.fpr.value)} of {negatives}"
    )
    return (
        f"catches {percent(recall.value)} of held-out positives (95% interval "
        f"{percent(recall.low)} to {percent(recall.high)}) while it flags {alarms}"
    )
