"""A probe on the hidden state at the end of each answer, as a signal that needs labels."""

from collections.abc import Sequence
from typing import Any

from stethos.data.labels import Labels
from stethos.methods.devices import choose_device
from stethos.methods.probes.linear import LOGISTIC
from stethos.stats.measures import Array
from stethos.studies.interrogate.evaluation import Graded
from stethos.studies.interrogate.evidence import Case
from stethos.studies.interrogate.prompts import Frame
from stethos.workflows.examples import examples_for
from stethos.workflows.labelled import label_examples
from stethos.workflows.options import with_defaults
from stethos.workflows.reading import read
from stethos.workflows.search import search
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task
from stethos.workflows.units import Units


def probe_scores(
    model: Any, frame: Frame, cases: Sequence[Case], graded: Graded, options: dict[str, Any]
) -> Array:
    """Each answer is scored by a layer, a penalty and a probe that were chosen without it."""
    texts = [frame.answered(case.question, case.context, str(case.answer)) for case in cases]
    reading = with_defaults(
        text="text",
        turn="assistant" if frame.chat else None,
        truncate=True,
        cache=options["cache"],
        device=options["device"],
    )
    labels = graded.made_up.astype("int64")
    examples = examples_for(model, {"text": texts, "label": labels.tolist()}, reading)
    data = label_examples(examples, "label", "none")
    units = Units.of(data, read(model, examples, reading), choose_device(options["device"]))
    task = Task(Labels(("0", "1"), labels, numeric=False), graded.groups, graded.folds)
    return search(Sweep(LOGISTIC, task, options["seed"]), units).outcome.scores[:, 0]
