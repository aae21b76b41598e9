"""Asking the models: for answers, for further samples, and for the questions back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from stethos.engine.generation.contract import Draw, Sample, Writer
from stethos.studies.interrogate.prompts import NEUTRAL_ANSWER, Frame
from stethos.studies.interrogate.records import Reconstruction
from stethos.workflows.embedding import Embedder

_SAMPLING_TEMPERATURE = 1.0


@dataclass
class Case:
    """A question, and all that has been found out about its answer."""

    question: str
    answer: str | None = None
    context: str | None = None
    written: Sample = field(default_factory=lambda: Sample(None))  # the answer's tokens
    samples: list[str] = field(default_factory=list)
    reconstructions: list[Reconstruction] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)  # in the question's log-probability
    cosine: float | None = None  # between question and answer
    errors: list[str] = field(default_factory=list)

    def texts(self, samples: Sequence[Sample]) -> list[str]:
        """A failure is recorded, and an empty text stands in for it."""
        self.errors += [sample.error for sample in samples if sample.error]
        return [(sample.text or "").strip() for sample in samples]


def ask(
    writer: Writer, frame: Frame, cases: Sequence[Case], samples: int, seed: int, max_tokens: int
) -> None:
    """A given answer is only followed. Either way, it shares its prompt with the samples."""
    draws = []
    for case in cases:
        prompt = frame.prompt(case.question, case.context)
        # A sample that is cut short would seem to disagree with the end of a long answer.
        room = max(max_tokens, len(case.answer or "") // 3)
        own = replace(frame, lines=True) if "\n" in (case.answer or "") else frame
        greedy, *others = own.drawn(prompt, [0, *[_SAMPLING_TEMPERATURE] * samples], seed, room)
        draws.append([frame.followed(prompt, case.answer) if case.answer else greedy, *others])
    for case, (first, *rest) in zip(cases, _written(writer, draws, "Answering"), strict=True):
        text, *texts = case.texts([first, *rest])
        case.written, case.answer = first, case.answer or text or None
        case.samples = [text for text in texts if text] if writer.varies else []
        if not (case.answer or first.error):
            case.errors.insert(0, "the model's answer is empty")


def ask_back(
    writer: Writer,
    frame: Frame,
    cases: Sequence[Case],
    temperatures: Sequence[float],
    seed: int,
) -> None:
    """Reconstruct each question, and see how much likelier its answer makes it."""
    neutral, draws = frame.prompt(NEUTRAL_ANSWER), []
    for case in cases:
        prompt, room = frame.prompt(str(case.answer)), max(48, len(case.question) // 2)
        exact = [frame.followed(before, case.question) for before in (prompt, neutral)]
        draws.append([*exact, *frame.drawn(prompt, temperatures, seed, room)])
    found = _written(writer, draws, "Reconstructing")
    for case, (after_answer, after_neutral, *drawn) in zip(cases, found, strict=True):
        case.texts([after_answer, after_neutral])
        if after_answer.logprobs and after_neutral.logprobs:
            case.gains.append(sum(after_answer.logprobs) - sum(after_neutral.logprobs))
        for index, text in enumerate(case.texts(drawn)):
            if text := text.removeprefix("Question:").strip():
                case.reconstructions.append(
                    Reconstruction(
                        question=text,
                        model=writer.name,
                        index=index,
                        temperature=temperatures[index],
                    )
                )


def compare(embedder: Embedder, cases: Sequence[Case]) -> None:
    """Each question's cosine with its answer, and with each reconstruction."""
    pairs = [
        (case.question, text)
        for case in cases
        for text in (str(case.answer), *(made.question for made in case.reconstructions))
    ]
    cosines = iter(embedder.cosines(pairs))
    for case in cases:
        case.cosine = next(cosines)
        case.reconstructions = [
            made.model_copy(update={"similarity": next(cosines)}) for made in case.reconstructions
        ]
        if case.cosine is None or any(made.similarity is None for made in case.reconstructions):
            case.errors.append("the embedder failed on a text")


def _written(writer: Writer, draws: list[list[Draw]], description: str) -> Iterator[list[Sample]]:
    found = iter(writer.write([draw for some in draws for draw in some], description))
    return (list(islice(found, len(some))) for some in draws)
