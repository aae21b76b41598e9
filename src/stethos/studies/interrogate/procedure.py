"""Score the answers and, where there are labels, measure and calibrate the scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stethos.errors import InputError
from stethos.methods.graders import is_right
from stethos.studies.interrogate.ablations import ablations
from stethos.studies.interrogate.calibrating import calibrate, calibrated
from stethos.studies.interrogate.evaluation import FALSE_ALARMS, FEWEST_OF_A_KIND, Graded, Scores
from stethos.studies.interrogate.notes import doubts_all, notes
from stethos.studies.interrogate.records import Answer
from stethos.studies.interrogate.request import Request
from stethos.studies.interrogate.result import Curves, InterrogateResult
from stethos.studies.interrogate.sheet import SHEET, sheet
from stethos.studies.interrogate.verdict import labelled_verdict, unlabelled_verdict
from stethos.workflows.provenance import provenance


def run(request: Request) -> InterrogateResult:
    result = _Run(request).result()
    return result.with_files({SHEET: sheet(result.answers)})


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.interrogator = request, request.interrogator
        self.options, self.table = self.interrogator.options, request.table
        self.answers = [
            answer.model_copy(update={"made_up": self._made_up(row, answer)})
            for row, answer in enumerate(self.interrogator.examine(request.cases))
        ]
        if all(answer.risk is None for answer in self.answers):
            cause = self.answers[0].error or "no question was reconstructed"
            raise InputError(f"No answer could be scored. In {self.table.where(0)}, {cause}.")
        self.rows = [
            row
            for row, a in enumerate(self.answers)
            if a.made_up is not None and a.risk is not None
        ]
        self.calibration, self.threshold = (
            self.interrogator.calibration,
            self.interrogator.threshold,
        )
        self.notes = [
            *self.table.notes,
            *notes(self.interrogator, self.table, request.cases, self.answers),
        ]

    def _made_up(self, row: int, answer: Answer) -> bool | None:
        request = self.request
        if request.labels is not None:
            return bool(request.labels[row])
        if not (request.gold and request.gold[row] and answer.answer):
            return None
        return not is_right(request.grader, answer.question, answer.answer, request.gold[row])

    def result(self) -> InterrogateResult:
        measured = self._measured() if self.rows else {}
        scored = sum(answer.risk is not None for answer in self.answers)
        flagged = sum(bool(answer.flagged) for answer in self.answers)
        is_calibrated, writer = self.calibration is not None, self.interrogator.writer
        measured.setdefault(
            "verdict", unlabelled_verdict(flagged, scored, is_calibrated, doubts_all(self.answers))
        )
        if self.threshold is None:
            self.notes.append(
                f"No threshold is known for {self.interrogator.embedder.name}, so whether an "
                "answer leads back is left open. Give --threshold, or fit it with --paraphrases."
            )
        return InterrogateResult(
            **measured,
            notes=self.notes,
            provenance=provenance(
                writer.name,
                self.interrogator.identity(writer) if hasattr(writer, "model") else None,
                self.table,
                self.request.settings,
            ),
            answers=self.answers,
            calibrated=is_calibrated,
            flagged=flagged,
            failed=len(self.answers) - scored,
            threshold=self.threshold,
            examples=self.interrogator.shown(self.request.cases),
            usage=self.interrogator.usage,
            calibration=self.calibration,
        )

    def _of_graded(self, items: Sequence[Any]) -> list[Any]:
        return [items[row] for row in self.rows]

    def _measured(self) -> dict[str, Any]:
        answers: list[Answer] = self._of_graded(self.answers)
        made_up = np.array([answer.made_up for answer in answers])
        graded = Graded.dealt(made_up, self.request.groups[self.rows], self.options["seed"])
        names = dict.fromkeys(name for answer in answers for name in answer.signals)
        scores: dict[str, Scores] = {"combined": [answer.combined for answer in answers]}
        scores |= {name: [answer.signals.get(name) for answer in answers] for name in names}
        scores["length"] = lengths = np.array([len(str(answer.answer)) for answer in answers])
        if self.calibration:
            scores["calibrated"] = [answer.risk for answer in answers]
        fitted = self._fitted(graded)
        scores |= fitted
        auroc = _present({n: graded.auroc(s, fitted=n in fitted) for n, s in scores.items()})
        helpful = -lengths if "length" in auroc and auroc["length"].value < 0.5 else lengths
        p_value, rate = graded.p_value(scores["combined"]), graded.rate()
        drawn = {name: scores.get(name) for name in ("combined", "interrogate")} | {
            "length": helpful
        }
        caught = _present({n: graded.caught(s) for n, s in drawn.items() if s is not None})
        astray = [None if a.leads_back is None else not a.leads_back for a in answers]
        flags = [answer.flagged for answer in self._of_graded(self.answers)]
        return {
            "verdict": labelled_verdict(
                rate, auroc, p_value, graded.margin(scores["combined"], helpful)
            ),
            "hallucination_rate": rate,
            "auroc": auroc,
            "balanced_accuracy": _present(
                {name: graded.best_balanced_accuracy(some) for name, some in scores.items()}
            ),
            "flag_accuracy": graded.balanced_accuracy(flags),
            "threshold_accuracy": graded.balanced_accuracy(astray),
            "p_value": p_value,
            "curves": Curves(false_alarms=FALSE_ALARMS.tolist(), caught=caught) if caught else None,
            "ablations": ablations(
                graded,
                [answer.reconstructions for answer in answers],
                self._at_fixed_temperature() if self.request.ablate else None,
                self.options["aggregate"],
            ),
        }

    def _fitted(self, graded: Graded) -> dict[str, Scores]:
        """The held-out scores of whatever learns from the labels."""
        if graded.rarer < FEWEST_OF_A_KIND:
            self.notes.append(
                f"Nothing was fitted to the labels: that takes {FEWEST_OF_A_KIND} questions with a "
                f"made-up answer and {FEWEST_OF_A_KIND} with a right one."
            )
            return {}
        fitted = {} if self.calibration else {"calibrated": self._calibrate(graded)}
        writer, cases = self.interrogator.writer, self.request.cases
        if self.request.probe and hasattr(writer, "model"):
            from stethos.studies.interrogate.probing import probe_scores

            frame, options = self.interrogator.forward_frame(cases), dict(self.options)
            try:
                answered = self._of_graded(cases)
                fitted["probe"] = probe_scores(writer.model, frame, answered, graded, options)
            except InputError as error:
                self.notes.append(f"No probe was fitted. {error}")
        return fitted

    def _calibrate(self, graded: Graded) -> Scores:
        calibration, held_out = calibrate(
            self._of_graded(self.answers), graded.made_up, graded.folds, self.interrogator.setup
        )
        risks = dict(zip(self.rows, held_out.tolist(), strict=True))
        self.calibration = calibration
        self.threshold = calibration.threshold if self.threshold is None else self.threshold
        self.answers = [
            answer.decided(
                risks[row] if row in risks else calibrated(calibration, answer),
                self.options["flag_from"],
                self.threshold,
            )
            for row, answer in enumerate(self.answers)
        ]
        return held_out

    def _at_fixed_temperature(self) -> list[Any]:
        cases = [replace(c, reconstructions=[], gains=[], errors=[]) for c in self.request.cases]
        temperatures = [self.options["temperature"]] * self.options["reconstructions"]
        self.interrogator.reconstruct(cases, temperatures)
        return [case.reconstructions for case in self._of_graded(cases)]


def _present(found: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in found.items() if value is not None}
