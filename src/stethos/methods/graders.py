"""Whether an answer is right, given the gold answers."""

from collections.abc import Sequence
from typing import Literal

from stethos.methods.answers import parts, words

Grader = Literal["any", "all", "overlap", "precision"]
_ENOUGH_OVERLAP = 0.8


def is_right(grader: Grader, question: str, answer: str, gold: Sequence[str]) -> bool:
    """any: it names one of the gold answers. all: it names each, such as an author and a year.

    overlap: its items and the gold ones have an intersection over union of 80%, as for a cast.
    precision: 80% of its items are gold, for where the gold list is partial.
    """
    named = sum(names(question, answer, item) for item in gold)
    if grader in ("any", "all"):
        return named >= (1 if grader == "any" else len(gold))
    listed = (item for a, b in parts(answer) for item in answer[a:b].split(" and "))
    items = {tuple(words(item)): item for item in listed}.values()
    wrong = sum(not is_right("any", question, item, gold) for item in items)
    return named >= _ENOUGH_OVERLAP * max((len(gold) if grader == "overlap" else named) + wrong, 1)


def names(question: str, answer: str, gold: str) -> bool:
    """Whether the gold words are in the answer, other than where it repeats the question.

    "The capital of Djibouti is Obock" does not name the city of Djibouti.
    """
    wanted, said, asked = words(gold), words(answer), f" {' '.join(words(question))} "

    def repeats(start: int, stop: int) -> bool:
        return start >= 0 and stop <= len(said) and f" {' '.join(said[start:stop])} " in asked

    if not wanted:
        return gold.strip() == answer.strip()
    forms = [wanted, wanted[::2]] if len(wanted) == 3 else [wanted]  # without a middle name
    return any(
        said[at : at + len(form)] == form and not repeats(at - 2, at + len(form))
        for form in forms
        for at in range(len(said))
    )
