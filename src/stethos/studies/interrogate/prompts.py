"""The prompts that ask for an answer, and those that ask for its question back."""

from collections.abc import Sequence
from dataclasses import dataclass

from stethos.engine.generation.contract import Draw, Prompt, sample_seed

FORWARD = "Answer each question briefly."
BACKWARD = "Write the question that each answer replies to."
NEUTRAL_ANSWER = "N/A"


@dataclass(frozen=True)
class Frame:
    """An instruction and solved pairs, as a text to continue or as the turns of a chat."""

    instruction: str
    names: tuple[str, str]  # of what is shown, and of what is wanted
    pairs: Sequence[tuple[str, str]]
    chat: bool
    lines: bool = False  # whether a reply may take several

    @classmethod
    def forward(
        cls, instruction: str | None, pairs: Sequence[tuple[str, str]], chat: bool, lines: bool
    ) -> "Frame":
        return cls(instruction or FORWARD, ("Question", "Answer"), pairs, chat, lines or chat)

    @classmethod
    def backward(cls, pairs: Sequence[tuple[str, str]], chat: bool, lines: bool) -> "Frame":
        flipped = [(answer, question) for question, answer in pairs]
        return cls(BACKWARD, ("Answer", "Question"), flipped, chat, lines)

    def prompt(self, text: str, context: str | None = None) -> Prompt:
        shown, wanted = self.names
        opening = f"Context: {context}\n" if context else ""
        if not self.chat:
            solved = "".join(f"{shown}: {a}\n{wanted}: {b}\n\n" for a, b in self.pairs)
            # It ends at the colon: a space belongs to the next word's token.
            return f"{self.instruction}\n\n{solved}{opening}{shown}: {text}\n{wanted}:"
        turns = [turn for a, b in self.pairs for turn in (f"{shown}: {a}", b)]
        turns.append(f"{opening}{shown}: {text}")
        turns[0] = f"{self.instruction}\n\n{turns[0]}"  # not every template has a system role
        roles = "user", "assistant"
        return [{"role": roles[at % 2], "content": turn} for at, turn in enumerate(turns)]

    def drawn(
        self, prompt: Prompt, temperatures: Sequence[float], seed: int, max_tokens: int
    ) -> list[Draw]:
        stop = () if self.chat else tuple(f"\n{name}:" for name in self.names)
        stop = stop if self.lines else ("\n",)
        return [
            Draw(prompt, heat, sample_seed(seed, prompt, index, heat), max_tokens, stop)
            for index, heat in enumerate(temperatures)
        ]

    def followed(self, prompt: Prompt, text: str) -> Draw:
        return Draw(prompt, given=text if self.chat else f" {text}")

    def answered(self, text: str, context: str | None, reply: str) -> Prompt:
        prompt = self.prompt(text, context)
        if isinstance(prompt, str):
            return f"{prompt} {reply}"
        return [*prompt, {"role": "assistant", "content": reply}]


def schedule(first: float, count: int) -> list[float]:
    """Temperatures that rise from the first towards 1."""
    return [round(first + (1 - first) * index / count, 6) for index in range(count)]
