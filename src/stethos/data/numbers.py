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


def is_number(folded: str) -> bool:
    return any(pattern.fullmatch(folded) for pattern in _PATTERNS.values())


def read_numbers(texts: Collection[str]) -> dict[str, Decimal]:
    """The value of each folded text that is a number. The clear ones decide what "1,234" is."""
    point = _read(texts, ".")
    if not any("," in text for text in texts):
        return point
    comma = _read(texts, ",")
    needs_point, needs_comma = bool(point.keys() - comma), bool(comma.keys() - point)
    if needs_point != needs_comma:
        return point if needs_point else comma
    for text in point:
        if "," in text and text in comma:
            raise AmbiguousNumberError(text)
    return comma | point


def _read(texts: Collection[str], mark: str) -> dict[str, Decimal]:
    plain = str.maketrans({**dict.fromkeys(".,'’ "), mark: ".", "−": "-"})
    return {
        text: Decimal(text.translate(plain)) for text in filter(_PATTERNS[mark].fullmatch, texts)
    }
