"""The one error that users are meant to see."""

from collections.abc import Mapping


class InputError(ValueError):
    """The input cannot be used. The message is one line that names the cause and the remedy."""


def refuse(problems: Mapping[str, object]) -> None:
    """Raise the first message whose condition holds."""
    for message, found in problems.items():
        if found:
            raise InputError(message)


def first_line(error: BaseException) -> str:
    """What another library's error says, short enough to quote in ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for this on CUDA alone, and only words on other devices."""
    signs = "MemoryError", "out of memory", "can't allocate memory"
    return any(sign in f"{type(error).__name__} {error}" for sign in signs)
