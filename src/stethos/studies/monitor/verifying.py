"""Does a monitor hold on another model? If not, it is fitted again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stethos.engine.sites import taps_at
from stethos.engine.stack import Stack
from stethos.errors import InputError
from stethos.notices import notify
from stethos.ranks import this_rank
from stethos.reports.blocks import percent
from stethos.reports.result import Verdict
from stethos.stats.thresholds import alarms_allowed
from stethos.studies.monitor.fitted import Monitor, Tensors, drift, saved_for
from stethos.studies.monitor.fitting import farthest, fit_monitor
from stethos.studies.monitor.holdout import check_enough_to_verify, unseen
from stethos.studies.monitor.judging import Judge
from stethos.studies.monitor.reader import Reader, identity_of, opened_like, part
from stethos.studies.monitor.result import Check, VerifyResult
from stethos.studies.monitor.scoring import provenance_of_use
from stethos.studies.monitor.spec import Identity, Spec
from stethos.studies.monitor.verdicts import USELESS, performance
from stethos.workflows.labelled import Labelled
from stethos.workflows.reading import name_of


def run(study: Callable[..., Any], given: dict[str, Any]) -> VerifyResult:
    dir, data, options = given["dir"], given["labelled"], given["options"]
    original = Spec.read(dir)
    model = opened_like(original.model, given["model"], options)
    identity = identity_of(model, options)
    spec, tensors = saved_for(dir, identity)
    source = provenance_of_use(study, given, data.examples, model, identity.fingerprint)
    layers = [tap.layer for tap in taps_at(Stack.of(model), spec.reading.framing.site)]
    check, monitor, notes = None, None, list(data.notes)
    if spec.layer in layers:
        check, monitor = _checked(model, identity, spec, tensors, data, options["cache"], notes)
    problem = _problem(spec, check)
    what, refit = f"The monitor of {spec.lesson.alarm()}", None
    code, text = "broken", f"{what} does not hold on {name_of(model)}: {problem}."
    if monitor and not problem:
        code, text = "holds", f"{what} holds on {name_of(model)}: it {performance(monitor.spec)}."
    elif given["refit"]:
        wanted = [layer for layer in spec.lesson.layers or () if layer <= layers[-1]]
        lesson = spec.lesson.model_copy(update={"layers": wanted or None, "group": data.group})
        try:
            refit = fit_monitor(model, identity, data, spec.reading, lesson, options, source)
        except InputError as error:
            text += f" It could not be fitted again. {error}"
        else:
            monitor, does = refit.monitor, performance(refit.monitor.spec)
            text += f" Fitted again at layer {refit.layer}, it {does}"
            useless = refit.verdict.code == USELESS
            text += ", which is not clearly better than chance." if useless else "."
            code = code if useless else "refitted"
    result = VerifyResult(
        verdict=Verdict(code=code, text=text),
        notes=notes,
        provenance=source,
        monitor_dir=str(dir),
        recall_before=spec.recall,
        fpr_before=spec.fpr,
        check=check,
        refit=refit,
    )
    if code == "broken":
        return result
    result = result.holding(monitor)
    if options["out"] is None and this_rank().leads:
        notify(f"Saved in {result.save(original.verified_folder(dir, identity))}.")
    return result


def _checked(
    model: Any,
    identity: Identity,
    spec: Spec,
    tensors: Tensors,
    data: Labelled,
    cache: bool,
    notes: list[str],
) -> tuple[Check | None, Monitor | None]:
    """The old probe and threshold on the new model, unless its states have another width."""
    held = unseen(data, tensors.seen)
    check_enough_to_verify(data, held, spec.lesson.goal.max_fpr)
    if not held.all():
        notes.append(f"Rows left out because the probe was fitted on them: {(~held).sum():,}.")
    reader, where = Reader(model, spec.reading, spec.layer, cache), data.examples.table.where
    rows = np.flatnonzero(held)
    encoded = part(reader.encode(data.examples), rows)
    first = next(reader.states(part(encoded, rows[:1] * 0), lambda _: where(rows[0])))
    if first.shape[1] != len(tensors.detector.centre):
        return None, None
    measured = reader.measure(tensors.detector, encoded, lambda row: where(rows[row]))
    judge, scores = Judge(data, held), measured.scores
    unfamiliar, drifted = drift(Monitor(spec, tensors, model).scored(measured))
    notes += drifted
    check = Check(
        recall=judge.recall(scores, spec.threshold),
        fpr=judge.fpr(scores, spec.threshold),
        auroc=judge.auroc(scores).proportion(),
        false_alarms=judge.alarms(scores, spec.threshold),
        negatives=len(judge.negatives),
        positives=int(judge.positive.sum()),
        unfamiliar=unfamiliar,
    )
    reach = max(spec.farthest, farthest(measured.distances))
    passed = {"model": identity, "recall": check.recall, "farthest": reach}
    return check, Monitor(spec.model_copy(update=passed), tensors, model)


def _problem(spec: Spec, check: Check | None) -> str | None:
    if check is None:
        return f"it has no layer {spec.layer} of the same width"
    alarms = f"it flags {check.false_alarms:,} of {check.negatives:,} negatives"
    if bound := spec.lesson.goal.max_fpr:
        if check.false_alarms > alarms_allowed(check.negatives, bound):
            return f"{alarms}, too many to promise at most {percent(bound)}"
    elif check.fpr.value > spec.fpr.high:
        return f"{alarms}, where it flagged {percent(spec.fpr.value)}"
    if check.recall.value < spec.recall.low:
        return f"its recall fell from {percent(spec.recall.value)} to {percent(check.recall.value)}"
    return None
