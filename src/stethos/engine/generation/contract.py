"""What is asked of a model that writes, and what it gives, whether it is local or a server."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from stethos.store.keys import digest
from stethos.store.replies import replies

Prompt = str | list[dict[str, Any]]  # a text to continue, or chat messages to reply to
Ending = Literal["end", "stop", "length"]  # the model's end token, a stop string, or the limit


class Draw(NamedTuple):
    """One sample to make. It depends on these values alone, and not on what is drawn beside it."""

    prompt: Prompt
    temperature: float = 0.0
    seed: int = 0
    max_tokens: int = 64
    stop: tuple[str, ...] = ()
    given: str | None = None  # follow this text, for its log-probabilities, and draw nothing


def sample_seed(seed: int, prompt: Prompt, index: int, temperature: float) -> int:
    """The seed of a prompt's sample. It fits every server's integers, and greedy rows need none."""
    return int(digest([seed, prompt, index]), 16) % 2**31 if temperature else 0


@dataclass(frozen=True)
class Sample:
    """What a model wrote. Whatever it did not give is None.

    The three lists have an item for each token of the text. An end token is not among them, nor
    is a stop string, unless its token also holds some of the text.
    """

    text: str | None
    tokens: list[int] | None = None
    logprobs: list[float] | None = None  # the model's own, before any temperature
    pieces: list[str] | None = field(default=None, repr=False)  # the text that each token adds
    ending: Ending | None = None
    error: str | None = None  # why there is no text

    def cut(self, stop: Sequence[str]) -> "Sample":
        """Up to the first stop string."""
        text = self.text or ""
        places = [place for string in stop if (place := text.find(string)) >= 0]
        if not places:
            return self
        room, pieces = min(places), []
        for piece in self.pieces or ():
            if room > 0:
                pieces.append(piece[:room])
                room -= len(piece)
        return Sample(
            text[: min(places)],
            self.tokens and self.tokens[: len(pieces)],
            self.logprobs and self.logprobs[: len(pieces)],
            self.pieces and pieces,
            "stop",
        )


class Writer(Protocol):
    name: str
    chats: bool  # whether it takes chat messages

    @property
    def varies(self) -> bool:
        """False once it is found to ignore the temperature."""

    def write(self, draws: Sequence[Draw], description: str = "Generating") -> list[Sample]:
        """A sample for each draw. One that fails has an error, and loses no other."""


def cached_samples(
    source: str | None,
    draws: Sequence[Draw],
    compute: Callable[[list[Draw]], Iterable[tuple[int, Sample]]],
) -> list[Sample]:
    """`compute` is asked only for what the cache lacks. Failures are not kept."""
    found = replies(
        source,
        draws,
        lambda missing: ((place, vars(sample)) for place, sample in compute(missing)),
        lambda fields: fields["error"] is None,
    )
    return [Sample(**fields) for fields in found]
