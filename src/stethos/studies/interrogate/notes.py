"""The method's known limits, each told where it applies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from stethos.data.names import fold
from stethos.data.table import Table
from stethos.methods.answers import claim, words
from stethos.studies.interrogate.evidence import Case
from stethos.studies.interrogate.interrogator import Interrogator
from stethos.studies.interrogate.options import EXAMPLE
from stethos.studies.interrogate.records import Answer

_NOTABLE = 0.1  # share of the answers


def notes(
    interrogator: Interrogator, table: Table, cases: Sequence[Case], answers: Sequence[Answer]
) -> Iterator[str]:
    if troubled := [row for row, answer in enumerate(answers) if answer.error]:
        lost = sum(answer.risk is None for answer in answers)
        yield (
            f"Rows on which something failed: {len(troubled):,}, of which {lost:,} have no risk. "
            f"The first is {table.where(troubled[0])}: {answers[troubled[0]].error}."
        )
    if cut := sum(case.written.ending == "length" for case in cases):
        yield f"Answers cut short by --max-tokens: {cut:,}."
    if doubts_all(answers):
        yield (
            "The model doubts nearly every answer. Either it knows little of these questions, or "
            "the answers are not in the style of its examples, so the default risk is high for "
            "true answers too. Try a model that knows more, or give passages with --context."
        )
    if table.source == EXAMPLE:
        yield "The default risk's weights were fitted on this example, which flatters them here."
    yield from _on_the_models(interrogator, cases, answers)
    yield from _on_the_answers([case for case in cases if case.answer])


def doubts_all(answers: Sequence[Answer]) -> bool:
    """Or nearly all, by the default risk."""
    risks = [answer.combined for answer in answers if answer.combined is not None]
    return len(risks) >= 10 and sum(risk < 0.5 for risk in risks) < _NOTABLE * len(risks)


def _on_the_models(
    interrogator: Interrogator, cases: Sequence[Case], answers: Sequence[Answer]
) -> Iterator[str]:
    writer, present = interrogator.writer, {name for answer in answers for name in answer.signals}
    if not interrogator.shown(cases):
        yield "The prompts have no examples. Three solved questions, with --examples, help."
    for other in dict.fromkeys([writer, *interrogator.backward]):
        if not other.varies:
            effect = "their agreement is left out" if other is writer else "K is in effect 1"
            yield f"{other.name} ignores the temperature. Its samples are all alike, so {effect}."
    if "logprob" not in present:
        yield f"{writer.name} gave no log-probabilities of the answers, so that signal is missing."
    if interrogator.judge and not present & {"selfcheck_prompt", "support"}:
        yield f"The judge {interrogator.judge.name} never replied Yes or No, so it has no signal."
    if interrogator.backward == [writer]:
        yield (
            "One model both answers and reconstructs, so a mistake that it makes in both "
            "directions goes unseen. Add others with --backward."
        )


def _on_the_answers(cases: Sequence[Case]) -> Iterator[str]:
    questions = defaultdict(set)
    for case in cases:
        questions[claim(str(case.answer), case.question)].add(fold(case.question))
    shared = sum(len(asked) for asked in questions.values() if len(asked) > 1)
    if shared > _NOTABLE * len(cases):
        yield (
            f"{shared:,} questions share their answer with another. Such an answer may not lead "
            "back even when it is true."
        )
    # Words that most questions have belong to their template, and not to their subject.
    asked = [claim(case.question, "") for case in cases]
    counts = Counter(word for some in asked for word in some)
    common = {word for word, count in counts.items() if count > max(len(cases) / 2, 1)}
    repeating = sum(
        2 * len((some - common).intersection(words(str(case.answer)))) > len(some - common)
        for case, some in zip(cases, asked, strict=True)
    )
    if repeating > _NOTABLE * len(cases):
        yield (
            f"{repeating:,} answers repeat their question's subject. Such an answer leads back "
            "whether it is true or not."
        )
