"""What the model is given for each row, and which part of it is read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from stethos.data.chats import Chat
from stethos.errors import InputError

Range = tuple[int, int]  # of characters, from the first to one past the last
Span = str | Range


@dataclass(frozen=True)
class Prompts:
    texts: list[str]  # for chats, a readable form
    where: Callable[[int], str]
    chats: list[Chat] | None = None
    turn: str | None = None  # a role, or "prompt"
    spans: list[Span] | None = None
    words: list[list[Range]] | None = None
    framed: bool = False  # the end is a template's, and must survive truncation

    def __len__(self) -> int:
        return len(self.texts)


def join_words(words: Sequence[str], spaces: Sequence[bool] | None) -> tuple[str, list[Range]]:
    """A sentence as it was written, and where each word is in it."""
    text, places = "", []
    for index, word in enumerate(words):
        places.append((len(text), len(text) + len(word)))
        spaced = index < len(words) - 1 and (spaces is None or spaces[index])
        text += word + " " * spaced
    return text, places


def parse_span(cell: Any, where: str) -> Span:
    """A substring, or a pair of character offsets."""
    if isinstance(cell, str) and cell.strip():
        return cell
    if isinstance(cell, list | tuple) and len(cell) == 2:
        start, stop = (_offset(number) for number in cell)
        if start is not None and stop is not None:
            return start, stop
    raise InputError(
        f"The span of {where} is {cell!r}. Give a part of the text, or offsets such as [4, 9]."
    )


def _offset(number: Any) -> int | None:
    whole = re.fullmatch(r"\s*(\d+)(\.0*)?\s*", str(number))
    return int(whole[1]) if whole and isinstance(number, Integral | float | str) else None


def find_span(span: Span, text: str) -> Range | None:
    """Where a span lies. A substring is its first occurrence as whole words, or else its first."""
    if not isinstance(span, str):
        return span if 0 <= span[0] < span[1] <= len(text) else None
    match = re.search(rf"(?<!\w){re.escape(span)}(?!\w)", text) or re.search(re.escape(span), text)
    return match.span() if match else None
