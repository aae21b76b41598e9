"""Numbers as people write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Collection
from decimal import Decimal


class AmbiguousNumberError(ValueError):
    """Its argument, such as "1,234", has two readings and nothing beside it decides."""


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '’]\d{{3}})+)"
    return re.compile(rf"[-+−]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d{{1,3}})?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def read_numbers(texts: Collection[str]) -> dict[str, Decimal]:
    """The value of each folded text that is a number. One column has one decimal mark."""
    point, comma = (_read(texts, mark) for mark in ".,")
    if len(comma) > len(point):
        return comma
    if comma.keys() == point.keys():
        # "1.234" is taken at its word, as every program writes it so.
        for text in point:
            if "," in text:
                raise AmbiguousNumberError(text)
    return point


def _read(texts: Collection[str], mark: str) -> dict[str, Decimal]:
    plain = str.maketrans({**dict.fromkeys(".,'’ "), mark: ".", "−": "-"})
    return {
        text: Decimal(text.translate(plain)) for text in filter(_PATTERNS[mark].fullmatch, texts)
    }
