"""From evidence to signals. The higher a signal, the more doubtful the answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, permutations
from statistics import fmean

from stethos.methods import answers
from stethos.studies.interrogate.evidence import Case
from stethos.studies.interrogate.judging import Check
from stethos.studies.interrogate.records import Reconstruction

Signals = dict[str, float]


@dataclass(frozen=True)
class Opinions:
    """What the judge and the entailer made of each check that they were given."""

    judge: Mapping[Check, float | None] = field(default_factory=dict)
    entailer: Mapping[Check, tuple[float, float]] = field(default_factory=dict)


def part_texts(case: Case) -> list[str]:
    return [str(case.answer)[start:stop] for start, stop in answers.parts(str(case.answer))]


def sample_checks(case: Case) -> Iterator[Check]:
    parts = part_texts(case)
    return (Check(case.question, sample, part) for sample in case.samples for part in parts)


def meaning_checks(case: Case) -> Iterator[Check]:
    return (Check(case.question, *pair) for pair in permutations(dict.fromkeys(case.samples), 2))


def context_checks(case: Case) -> list[Check]:
    return [Check(case.question, case.context, p) for p in part_texts(case)] if case.context else []


def similarity(made: Iterable[Reconstruction], aggregate: str = "mean") -> float | None:
    """InterrogateLLM's score."""
    cosines = [one.similarity for one in made if one.similarity is not None]
    return (fmean if aggregate == "mean" else max)(cosines) if cosines else None


def part_signals(case: Case, opinions: Opinions) -> list[Signals]:
    """For each sentence or list item."""
    found = []
    for part, surprises in zip(part_texts(case), _surprises(case), strict=True):
        checks = [Check(case.question, sample, part) for sample in case.samples]
        inferences = filter(None, map(opinions.entailer.get, checks))
        signals = {
            "logprob": sum(surprises) if surprises else None,
            "token_logprob": _mean(surprises),
            "agreement": _mean(1 - answers.agreement(part, s, case.question) for s in case.samples),
            "selfcheck_prompt": _mean(map(opinions.judge.get, checks)),
            "selfcheck_nli": _mean(no / (yes + no + 1e-12) for yes, no in inferences),
            "support": _unsupported(Check(case.question, case.context or "", part), opinions),
        }
        found.append(_known(signals))
    return found


def answer_signals(
    case: Case, parts: Sequence[Signals], opinions: Opinions, aggregate: str
) -> Signals:
    """Where a mean would let true parts hide a false one, the worst part counts."""
    names = dict.fromkeys(name for part in parts for name in part)
    worst = {name: max(part[name] for part in parts if name in part) for name in names}
    back, same = similarity(case.reconstructions, aggregate), _sameness(case.question, opinions)
    whole = {
        "interrogate": None if back is None else 1 - back,
        "cosine": None if case.cosine is None else 1 - case.cosine,
        "logprob": -sum(case.written.logprobs) if case.written.logprobs else None,
        "backward_likelihood": _mean(-gain for gain in case.gains),
        "semantic_entropy": answers.semantic_entropy(case.samples, same)
        if len(case.samples) > 1
        else None,
    }
    return worst | _known(whole)


def _surprises(case: Case) -> list[list[float]]:
    """The negative log-probabilities of each part's tokens."""
    written, ranges = case.written, answers.parts(str(case.answer))
    text, surprises = written.text or "", [-logprob for logprob in written.logprobs or ()]
    if not written.pieces or text.strip() != case.answer:  # the tokens cannot be placed
        return [surprises] * len(ranges)
    edges = list(accumulate(map(len, written.pieces), initial=len(text.lstrip()) - len(text)))
    # A token that is only the first bytes of a character has no width of its own.
    spans = [(left, max(right, left + 1)) for left, right in pairwise(edges)]
    tokens = list(zip(spans, surprises, strict=True))
    return [[s for (left, right), s in tokens if left < b and right > a] for a, b in ranges]


def _sameness(question: str, opinions: Opinions) -> Callable[[str, str], bool]:
    """Two samples mean the same if each entails the other, or without an entailer, if they make
    their claim in the same words."""

    def same(a: str, b: str) -> bool:
        checks = Check(question, a, b), Check(question, b, a)
        if all(check in opinions.entailer for check in checks):
            return all(opinions.entailer[check][0] > 0.5 for check in checks)
        return answers.claim(a, question) == answers.claim(b, question)

    return same


def _unsupported(check: Check, opinions: Opinions) -> float | None:
    inference = opinions.entailer.get(check)
    return _mean([opinions.judge.get(check), inference and 1 - inference[0]])


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _known(signals: Mapping[str, float | None]) -> Signals:
    return {name: value for name, value in signals.items() if value is not None}
