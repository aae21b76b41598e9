"""The models and settings that check answers, loaded once and used any number of times."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from stethos.data.names import fold
from stethos.engine.endpoints.address import endpoint_of
from stethos.engine.generation import open_writer
from stethos.engine.generation.contract import Writer
from stethos.errors import InputError
from stethos.stats.thresholds import best_threshold
from stethos.studies.interrogate import evidence, judging, signals, tables
from stethos.studies.interrogate.calibrating import calibrated, read_calibration
from stethos.studies.interrogate.evidence import Case
from stethos.studies.interrogate.options import ENTAILER, MODEL, InterrogatorOptions
from stethos.studies.interrogate.prompts import Frame, schedule
from stethos.studies.interrogate.records import Answer, Part, Usage
from stethos.studies.interrogate.risk import default_risk
from stethos.workflows.embedding import Embedder
from stethos.workflows.study import flag, with_options

if TYPE_CHECKING:
    from stethos.workflows.entailment import Entailer

# From Yehuda et al. (2024), who fitted them on paraphrases. Each holds for its embedder alone.
_THRESHOLDS = {"text-embedding-ada-002": 0.91, "all-MiniLM-L12-v2": 0.782}
_RANGES = {
    "shots": (0, 1000),
    "max_tokens": (1, 10**6),
    "reconstructions": (1, 1000),
    "temperature": (0, 2),
    "threshold": (-1, 1),
    "samples": (0, 1000),
    "flag_from": (0, 1),
    "seed": (0, 2**63),
}


class Interrogator:
    """Checks answers one at a time: `Interrogator(model).check(question, answer).risk`."""

    @with_options
    def __init__(self: Any, model: Any = MODEL, **options: Unpack[InterrogatorOptions]) -> None:
        """Models are loaded at the first check.

        Args:
            model: The answering model: a hub name, a folder, a loaded model or an endpoint.
        """
        self._model, self.options = model, options
        given: dict[str, Any] = dict(options)
        for name, (least, most) in _RANGES.items():
            if given[name] is not None and not least <= given[name] <= most:
                raise InputError(f"{flag(name)} must be from {least} to {most}, not {given[name]}.")
        for other in (model, options["embedder"], options["judge"], *(options["backward"] or ())):
            self._located(other)
        if endpoint_of(options["entailer"]):
            raise InputError("The entailer runs locally. Give an endpoint as --judge instead.")
        examples, pairs, folder = given["examples"], given["paraphrases"], given["calibration"]
        self._examples = [] if examples is None else tables.solved_pairs(examples)
        self._paraphrases = None if pairs is None else tables.paraphrase_pairs(pairs)
        self.calibration = folder and read_calibration(folder)
        self._writers: dict[Any, Writer] = {}
        self._opening = threading.Lock()

    def check(self, question: str, answer: str | None = None, context: str | None = None) -> Answer:
        """The risk that an answer is made up, and why. Without an answer, the model gives one."""
        texts = [question, *(text for text in (answer, context) if text is not None)]
        if not all(isinstance(text, str) for text in texts) or not question.strip():
            raise InputError(
                "check takes a question, and optionally an answer and a context: texts."
            )
        return self.examine([Case(question.strip(), answer and answer.strip(), context)])[0]

    async def acheck(
        self, question: str, answer: str | None = None, context: str | None = None
    ) -> Answer:
        """`check`, without blocking the event loop."""
        return await asyncio.to_thread(self.check, question, answer, context)

    def examine(self, cases: Sequence[Case]) -> list[Answer]:
        """Fills in the cases' evidence, and scores them."""
        options = self.options
        with self._opening:  # whatever cannot be loaded fails here, before anything is paid for
            _: Any = self.writer, self.backward, self.judge, self.threshold
            if options["entailer"] or (not self.judge and any(case.context for case in cases)):
                _ = self.entailer
            if self.calibration:
                self.calibration.check_setup(self.setup)
        for case in cases:
            case.errors += ["the answer is empty"] * (case.answer == "")
        asked = [case for case in cases if case.answer != ""]
        frame, seed = self.forward_frame(cases), options["seed"]
        evidence.ask(self.writer, frame, asked, options["samples"], seed, options["max_tokens"])
        self.reconstruct(cases, schedule(options["temperature"], options["reconstructions"]))
        opinions = self._opinions([case for case in cases if case.answer])
        return [self._scored(case, opinions) for case in cases]

    def reconstruct(self, cases: Sequence[Case], temperatures: Sequence[float]) -> None:
        pairs, answered = self.shown(cases), [case for case in cases if case.answer]
        lines = any("\n" in question for question, _ in pairs)
        for writer in self.backward:
            frame = Frame.backward(pairs, self._chat(writer), lines)
            evidence.ask_back(writer, frame, answered, temperatures, self.options["seed"])
        evidence.compare(self.embedder, answered)

    def forward_frame(self, cases: Sequence[Case]) -> Frame:
        pairs = self.shown(cases)
        lines = any("\n" in answer for _, answer in pairs)
        return Frame.forward(self.options["instruction"], pairs, self._chat(self.writer), lines)

    def shown(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        """The examples for the prompts, which are never among the questions being scored."""
        scored = {fold(case.question) for case in cases}
        pairs = [pair for pair in self._examples if fold(pair[0]) not in scored]
        if self._examples and not pairs:
            raise InputError(
                "Every example is also a question being scored, and would give its answer away. "
                "Give other questions with --examples."
            )
        return pairs[: self.options["shots"]]

    @cached_property
    def writer(self) -> Writer:
        return self._opened(self._model, self.options["revision"], self.options["blocks"])

    @cached_property
    def backward(self) -> list[Writer]:
        return list(dict.fromkeys(map(self._other, self.options["backward"] or [self._model])))

    @cached_property
    def judge(self) -> Writer | None:
        return None if self.options["judge"] is None else self._other(self.options["judge"])

    @cached_property
    def embedder(self) -> Embedder:
        model, options = self._located(self.options["embedder"]), self.options
        return Embedder(model, cache=options["cache"], device=options["device"])

    @cached_property
    def entailer(self) -> "Entailer":
        from stethos.workflows.entailment import Entailer

        model, options = self.options["entailer"] or ENTAILER, self.options
        return Entailer(model, cache=options["cache"], device=options["device"])

    @cached_property
    def threshold(self) -> float | None:
        """The cosine from which an answer leads back to its question, where that is known."""
        name = self.embedder.name
        if self.options["threshold"] is not None:
            return self.options["threshold"]
        if self._paraphrases:
            cosines = np.array(self.embedder.cosines(self._paraphrases[0]), dtype=float)
            known = ~np.isnan(cosines)
            return best_threshold(cosines[known], self._paraphrases[1][known])
        if self.calibration:
            return self.calibration.threshold
        return _THRESHOLDS.get(name.partition("@")[0].rpartition("/")[2])

    @cached_property
    def setup(self) -> dict[str, str]:
        """What gives the signals their meaning, and so what a calibration holds for."""
        options = self.options
        return {
            "model": self.identity(self.writer),
            "backward": " ".join(sorted(map(self.identity, self.backward))),
            "embedder": self.embedder.name,
            "judge": self.identity(self.judge) if self.judge else "",
            "entailer": self.entailer.name if options["entailer"] else "",
            "chat": str(self._chat(self.writer)),
            "aggregate": options["aggregate"],
            "samples": str(options["samples"]),
        }

    def identity(self, writer: Writer) -> str:
        """A local model's fingerprint, or an endpoint's name."""
        if not hasattr(writer, "model"):
            return writer.name
        from stethos.engine.fingerprint import fingerprint

        return fingerprint(writer.model, cache=self.options["cache"])

    @property
    def usage(self) -> dict[str, Usage]:
        """The requests and tokens spent so far at each endpoint."""
        users = [*self._writers.values(), vars(self).get("embedder")]
        spent: dict[str, Any] = {}
        for connection in filter(None, (getattr(user, "connection", None) for user in users)):
            name = str(connection.endpoint)
            spent[name] = connection.usage + spent[name] if name in spent else connection.usage
        return {name: Usage(**counts) for name, counts in spent.items()}

    def _other(self, model: Any) -> Writer:
        return self.writer if _key(model) == _key(self._model) else self._opened(model, None, None)

    def _opened(self, model: Any, revision: str | None, blocks: str | None) -> Writer:
        if _key(model) not in self._writers:
            given: dict[str, Any] = dict(self.options)
            loading = {
                name: given[name] for name in ("cache", "device", "dtype", "trust_remote_code")
            }
            self._writers[_key(model)] = open_writer(
                self._located(model), revision=revision, blocks=blocks, **loading
            )
        return self._writers[_key(model)]

    def _located(self, model: Any) -> Any:
        """An endpoint that is given by name takes its limits from the options."""
        if not (isinstance(model, str) and (endpoint := endpoint_of(model))):
            return model
        given: dict[str, Any] = dict(self.options)
        return replace(endpoint, **{k: given[k] for k in ("concurrency", "retries", "timeout")})

    def _chat(self, writer: Writer) -> bool:
        """Small models follow examples far better as a plain text. Servers may only chat."""
        if self.options["chat"] is None:
            return hasattr(writer, "connection")
        if self.options["chat"] and writer is self.writer and not writer.chats:
            raise InputError(f"{writer.name} has no chat template. Leave --chat out.")
        return self.options["chat"] and writer.chats

    def _opinions(self, cases: Sequence[Case]) -> signals.Opinions:
        def gathered(*kinds: Callable[[Case], Any]) -> list[judging.Check]:
            return list(dict.fromkeys(c for kind in kinds for case in cases for c in kind(case)))

        by_judge, by_entailer = {}, {}
        if self.judge:
            checks = gathered(signals.sample_checks, signals.context_checks)
            room = self.options["max_tokens"]
            doubts = judging.judged(self.judge, self._chat(self.judge), checks, room)
            by_judge = dict(zip(checks, doubts, strict=True))
        checks = [] if self.judge else gathered(signals.context_checks)
        if self.options["entailer"]:
            checks = gathered(signals.sample_checks, signals.meaning_checks, signals.context_checks)
        if checks:
            by_entailer = dict(zip(checks, judging.inferred(self.entailer, checks), strict=True))
        return signals.Opinions(by_judge, by_entailer)

    def _scored(self, case: Case, opinions: signals.Opinions) -> Answer:
        error = case.errors[0] if case.errors else None
        if not case.answer:
            return Answer(question=case.question, answer=None, error=error)
        by_part = signals.part_signals(case, opinions)
        found = signals.answer_signals(case, by_part, opinions, self.options["aggregate"])
        parts = [
            Part(text=text, risk=default_risk(own), signals=own)
            for text, own in zip(signals.part_texts(case), by_part, strict=True)
        ]
        risks = {part.text: part.risk for part in parts if part.risk is not None}
        doubtful = max(risks, key=risks.__getitem__) if len(set(risks.values())) > 1 else None
        answer = Answer(
            question=case.question,
            answer=case.answer,
            combined=default_risk(found),
            doubtful=doubtful,
            similarity=signals.similarity(case.reconstructions, self.options["aggregate"]),
            signals=found,
            parts=parts if len(parts) > 1 else [],
            reconstructions=case.reconstructions,
            samples=case.samples,
            error=error,
        )
        risk = calibrated(self.calibration, answer) if self.calibration else answer.combined
        return answer.decided(risk, self.options["flag_from"], self.threshold)


def _key(model: Any) -> Any:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else id(model)
