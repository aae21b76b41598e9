"""Users' values in messages, which must stay one short line whatever the values hold."""

from collections.abc import Collection
from itertools import islice
from typing import Any

_LONGEST = 60
_MOST_LISTED = 20


def quoted(value: Any) -> str:
    text = str(value)
    return repr(text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "...")


def listed(values: Collection[Any]) -> str:
    shown = ", ".join(map(quoted, islice(values, _MOST_LISTED)))
    hidden = len(values) - _MOST_LISTED
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
