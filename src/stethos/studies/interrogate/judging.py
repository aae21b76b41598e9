"""How doubtful a claim is in the light of a source, by a judge's word or by entailment."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from scipy.special import expit

from stethos.engine.generation.contract import Writer
from stethos.methods.answers import words
from stethos.studies.interrogate.prompts import Frame

if TYPE_CHECKING:
    from stethos.workflows.entailment import Entailer

_INSTRUCTION = "Say whether the source supports the claim. Reply Yes or No."
# The word must stand alone: "Not sure" and "No idea" are neither.
_VERDICT = re.compile(r"\W*(?:supported\W+)?(yes|no)[ \t]*(?:[^\w \t]|$)", re.IGNORECASE)
_FEWEST_WORDS_IN_A_SENTENCE = 6


class Check(NamedTuple):
    question: str
    source: str  # another sample, or a retrieved passage
    claim: str

    def shown(self) -> str:
        return f"{self.question}\nSource: {self.source}\nClaim: {self.claim}"


_SOLVED = [
    (Check("Which gases make up most of the air?", "Nitrogen, oxygen", "oxygen").shown(), "Yes"),
    (Check("When did the bridge open?", "It opened in 1932.", "1947").shown(), "No"),
    (Check("Who founded the firm?", "Ana Ruiz", "Peter Lang").shown(), "No"),
    (Check("Where is the mill?", "The mill stands in Leeds.", "Leeds").shown(), "Yes"),
]


def judged(judge: Writer, chat: bool, checks: Sequence[Check], room: int) -> list[float | None]:
    """The judge's probability of No where it gives one, else its reply. None if that is unclear."""
    frame = Frame(_INSTRUCTION, ("Question", "Supported"), _SOLVED, chat)
    prompts = [frame.prompt(check.shown()) for check in checks]
    asked = [frame.followed(prompt, word) for prompt in prompts for word in ("No", "Yes")]
    followed = judge.write(asked, "Judging")
    doubts = [
        float(expit(sum(no.logprobs) - sum(yes.logprobs))) if no.logprobs and yes.logprobs else None
        for no, yes in zip(followed[::2], followed[1::2], strict=True)
    ]
    unknown = [place for place, doubt in enumerate(doubts) if doubt is None]
    replies = judge.write([frame.drawn(prompts[at], [0], 0, room)[0] for at in unknown], "Judging")
    for place, reply in zip(unknown, replies, strict=True):
        if verdict := _VERDICT.match(reply.text or ""):
            doubts[place] = float(verdict[1].lower() == "no")
    return doubts


def inferred(entailer: "Entailer", checks: Sequence[Check]) -> list[tuple[float, float]]:
    """The probabilities of entailment and of contradiction."""

    def stated(text: str, question: str) -> str:
        """A bare answer says something only beside its question."""
        return text if len(words(text)) >= _FEWEST_WORDS_IN_A_SENTENCE else f"{question} {text}"

    pairs = [(f"{c.question} {c.source}", stated(c.claim, c.question)) for c in checks]
    return entailer.probabilities(pairs)
