"""A risk that is a probability: fitted on labelled answers, saved with the result, and reused."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from scipy.special import logit

from stethos.errors import InputError
from stethos.methods.calibration import Combination, cross_validated
from stethos.reports.folder import read_result
from stethos.reports.result import Record
from stethos.stats.measures import Array
from stethos.stats.thresholds import best_threshold
from stethos.studies.interrogate.records import Answer
from stethos.studies.interrogate.risk import transformed


class Term(Record):
    centre: float
    weight: float


class Calibration(Record):
    setup: dict[str, str]  # the models and settings that it holds for
    terms: dict[str, Term]  # by signal
    intercept: float
    threshold: float | None  # the cosine that best tells right answers from made-up ones

    def check_setup(self, setup: dict[str, str]) -> None:
        for name, now in setup.items():
            if self.setup.get(name) != now:
                what = "model" if name == "model" else f"--{name}"
                raise InputError(
                    f"The calibration was fitted with another {what}, so it does not hold here. "
                    "Use the same, or calibrate again with --gold or --label."
                )


def calibrate(
    answers: Sequence[Answer], labels: Array, folds: Array, setup: dict[str, str]
) -> tuple[Calibration, Array]:
    """The fit on all the answers, and each answer's probability from a fit without its fold."""
    names = ["combined", *sorted({name for answer in answers for name in answer.signals})]
    inputs = _inputs(answers, names)
    fit = Combination.fitted(inputs, labels, folds)
    cosines = np.array([answer.similarity for answer in answers], dtype=float)
    known = ~np.isnan(cosines)
    calibration = Calibration(
        setup=setup,
        terms={
            name: Term(centre=centre, weight=weight)
            for name, centre, weight in zip(names, fit.centres, fit.weights, strict=True)
        },
        intercept=fit.intercept,
        threshold=best_threshold(cosines[known], ~labels[known]) if known.any() else None,
    )
    return calibration, cross_validated(inputs, labels, folds)


def calibrated(calibration: Calibration, answer: Answer) -> float | None:
    if answer.combined is None:
        return None
    centres, weights = np.array([(t.centre, t.weight) for t in calibration.terms.values()]).T
    fit = Combination(centres, weights, calibration.intercept)
    return float(fit(_inputs([answer], list(calibration.terms)))[0])


def read_calibration(folder: Path) -> Calibration:
    try:
        return Calibration.model_validate(read_result(folder).get("calibration"))
    except ValidationError:
        raise InputError(
            f"{folder} holds no calibration. Make one with --gold or --label, and --out."
        ) from None


def _inputs(answers: Sequence[Answer], names: list[str]) -> Array:
    rows = [
        transformed(answer.signals)
        | {"combined": logit(np.clip(answer.combined or 0, 1e-9, 1 - 1e-9))}
        for answer in answers
    ]
    return np.array([[row.get(name, np.nan) for name in names] for row in rows])
