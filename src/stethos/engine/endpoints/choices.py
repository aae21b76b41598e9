"""Reading a choice, in any of the shapes that servers send."""

import codecs
import math
from typing import Any

from stethos.engine.generation.contract import Sample


def sample_of(choice: Any) -> Sample:
    text = (choice["message"] or {}).get("content") if "message" in choice else choice["text"]
    ending: Any = "length" if choice.get("finish_reason") == "length" else "end"
    if not isinstance(text, str):
        spent = ", and ran out of tokens: raise --max-tokens" if ending == "length" else ""
        return Sample(None, error=f"the server sent no text{spent}")
    pieces, logprobs = _tokens(choice)
    start = "".join(pieces).find(text)
    if start < 0:  # the tokens do not spell the text, so they cannot be placed in it
        return Sample(text, None, _checked(logprobs), None, ending)
    return _part(pieces, logprobs, start, text, ending)


def echoed(choice: Any, prompt: str, given: str) -> Sample:
    """The given text with its log-probabilities, if the server sent those of the prompt."""
    pieces, logprobs = _tokens(choice)
    before = prompt[-16:]
    start = "".join(pieces).rfind(before + given)
    return Sample(given) if start < 0 else _part(pieces, logprobs, start + len(before), given, None)


def _tokens(choice: Any) -> tuple[list[str], list[Any]]:
    found = choice.get("logprobs") or {}
    if content := found.get("content"):
        spell = codecs.getincrementaldecoder("utf-8")("replace").decode
        pieces = [spell(bytes(t["bytes"])) if t.get("bytes") else t["token"] for t in content]
        return pieces, [token["logprob"] for token in content]
    return found.get("tokens") or [], found.get("token_logprobs") or []


def _part(pieces: list[str], logprobs: list[Any], start: int, text: str, ending: Any) -> Sample:
    """The tokens of the text, which begins at `start` in all that they spell."""
    kept, values, place = [], [], -start
    for piece, logprob in zip(pieces, logprobs, strict=True):
        if place < len(text) and (place >= 0 or place + len(piece) > 0):
            kept.append(text[max(place, 0) : place + len(piece)])
            values.append(logprob)
        place += len(piece)
    checked = _checked(values)
    return Sample(text, None, checked, kept if checked else None, ending)


def _checked(logprobs: list[Any]) -> list[float] | None:
    numbers = all(isinstance(value, int | float) and math.isfinite(value) for value in logprobs)
    return logprobs if logprobs and numbers else None
