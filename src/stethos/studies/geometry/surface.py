"""Whether the classes already differ in something that needs no model to see."""

from typing import Any

import numpy as np

from stethos.data.ragged import Integers
from stethos.data.splits import numbered
from stethos.studies.geometry.result import Cue
from stethos.workflows import baselines
from stethos.workflows.labelled import Labelled
from stethos.workflows.task import Task

_LEVEL = 0.01
_LEAST_AUROC = 0.6


def surface_cues(
    data: Labelled, tokens: Integers | None, tokenizer: Any, random: np.random.Generator
) -> tuple[list[Cue], list[str]]:
    """The cues, and a warning for each that tells the classes apart. `tokens` are those read."""
    if data.examples.prompts is None:
        return [], []
    task, texts = Task.dealt(data.labels, data.groups, random), data.forms()
    ends: list[Any] = [text.split()[-1] for text in texts] if tokens is None else tokens.tolist()
    kinds, positive = numbered(ends), data.labels.values == 1
    shares = np.stack([np.bincount(kinds, side) / side.sum() for side in (~positive, positive)])
    telling = int(np.abs(shares[1] - shares[0]).argmax())
    row = int(np.argmax(kinds == telling))
    end = (
        tokenizer.decode(ends[row]) if tokens is not None and tokenizer else f"…{texts[row][-12:]}"
    )
    sizes = np.array([(len(text.split()), len(text)) for text in texts])
    lengths = [
        "{:,.0f} words in {:,.0f} characters".format(*sizes[side].mean(0))
        for side in (~positive, positive)
    ]
    negatives, positives = map(repr, data.labels.classes)
    found = {
        "last token": (
            baselines.lookup(kinds, task),
            f"the classes end in different tokens. {end!r} ends {shares[1, telling]:.0%} of class "
            f"{positives} and {shares[0, telling]:.0%} of {negatives}. End all texts alike, as "
            "with --template",
        ),
        "length": (
            baselines.length(texts, task),
            f"the classes differ in length. Class {positives} has {lengths[1]} on "
            f"average, and {negatives} has {lengths[0]}. Match the lengths",
        ),
    }
    cues, warnings = [], []
    for name, (scores, warning) in found.items():
        if auroc := task.auroc(scores):
            confound = auroc.value >= _LEAST_AUROC and task.p_value(scores) < _LEVEL
            cues.append(Cue(name=name, auroc=auroc.proportion(), confound=confound))
            if confound:
                warnings.append(
                    f"Surface confound (AUROC {auroc.value:.2f}): {warning}, or the map may be of "
                    "that and not of the concept."
                )
    return cues, warnings
