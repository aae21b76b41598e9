"""Notices and progress bars, all on standard error."""

import re
import sys
from typing import Any

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot drive a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def notify(message: str) -> None:
    print(printable(message), file=sys.stderr)


def is_watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress(description: str, total: int, unit: str) -> Any:
    """A progress bar that appears only where a person is watching and the work takes a while."""
    from tqdm import tqdm

    hidden = not is_watched()
    return tqdm(desc=description, total=total, unit=unit, leave=False, delay=0.3, disable=hidden)
