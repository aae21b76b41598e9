"""Answers as text: their words, their parts, and how far two of them agree."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import groupby
from math import log

Range = tuple[int, int]

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # each character of these scripts counts as a word
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_SILENT = re.compile(r"[\u0300-\u036f]|['’ʻ](?:s\b)?")  # accents, apostrophes and possessives
_FILLER = "a an and are as at be by for from in is it its of on or that the to was were with"
_FILLERS = frozenset(_FILLER.split())
_SHORTENED = r"(?<!\b\w)(?<!\b(?:Dr|Jr|Mr|Ms|Mt|No|Sr|St|vs))(?<!\bMrs)"  # also initials
_LINE = re.compile(r"^[ \t]*(?:(?:[-*•]|\d{1,3}[.)])[ \t]+)?(.*)", re.MULTILINE)
_SENTENCE_END = re.compile(rf"(?:{_SHORTENED}\.|[!?;])[\"”')]*\s+(?![a-z])|;\s+|[。！？；]")
_ITEM_END = re.compile(r",\s+(?:and\s+)?(?![JS]r\b)|[，、]")
_LAST_ITEM = re.compile(r"\s+and\s+")
_LONGEST_ITEM = 5  # words


def words(text: str) -> list[str]:
    """Without case, accents or punctuation. "J. K." and "JK" are one word, as is "1,000"."""
    plain = _SILENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    plain = re.sub(r"\bsaint\b", "st", plain)
    found: list[str] = []
    for initials, run in groupby(_WORD.findall(plain), lambda w: len(w) == 1 and "a" <= w <= "z"):
        some = [word.replace(",", "") for word in run]
        found += ["".join(some)] if initials else some
    return found


def claim(answer: str, question: str) -> frozenset[str]:
    """The words that an answer adds to its question. If it adds none, those that it picks."""
    said = set(words(answer))
    return frozenset(said - _FILLERS - set(words(question)) or said - _FILLERS or said or {answer})


def parts(answer: str) -> list[Range]:
    """Where its sentences and list items are. There is always one at least.

    A repeat is left out: a model copies with confidence what it first only guessed.
    """
    found = []
    for line in _LINE.finditer(answer):
        for sentence in _between(_SENTENCE_END, answer, line.span(1)):
            items = _between(_ITEM_END, answer, sentence)
            if len(items) > 1:
                items[-1:] = _between(_LAST_ITEM, answer, items[-1])
            # The first item of a list may carry the start of the sentence.
            sizes = [len(words(answer[start:stop])) for start, stop in items]
            listed = all(size <= _LONGEST_ITEM for size in sizes[len(items) > 2 :])
            found += items if listed else [sentence]
    firsts = {tuple(words(answer[start:stop])): (start, stop) for start, stop in reversed(found)}
    return sorted(firsts.values()) or [(0, len(answer))]


def _between(separator: re.Pattern[str], text: str, span: Range) -> list[Range]:
    edges = [
        span[0],
        *(at for gap in separator.finditer(text, *span) for at in gap.span()),
        span[1],
    ]
    pieces = zip(edges[::2], edges[1::2], strict=True)
    return [(start, stop) for start, stop in pieces if words(text[start:stop])]


def agreement(part: str, other: str, question: str) -> float:
    """The share of a part's claim that another answer also makes."""
    claimed = claim(part, question)
    # An answer that only restates the question has not picked one of its words.
    among = claim(other, question) if claimed <= set(words(question)) else {other, *words(other)}
    return len(claimed & among) / len(claimed)


def semantic_entropy(samples: Sequence[str], same: Callable[[str, str], bool]) -> float:
    """In nats, over meanings. A meaning's probability is its share of the samples."""
    counts: dict[str, int] = {}
    for sample in samples:
        known = next((first for first in counts if first == sample or same(first, sample)), sample)
        counts[known] = counts.get(known, 0) + 1
    return sum(count * log(len(samples) / count) for count in counts.values()) / len(samples)
