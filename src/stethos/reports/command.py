"""The command, or the Python call, that repeats a run."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from stethos.reports.blocks import one_line


def repeat_command(study: str, arguments: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    """A shell command, unless an argument was an object in memory, written `<like this>`."""
    given = {name: value for name, value in settings.items() if value is not None and value != []}
    if any(_in_memory(source) for source in arguments.values()):
        return _python_call(study, arguments, given)
    options = [word for name, value in given.items() for word in _option(name, value)]
    words = [*arguments.values(), *options]
    if any(source.startswith("-") for source in arguments.values()):
        words = [*options, "--", *arguments.values()]
    return " ".join(["stethos", study, *map(_quoted, words)])


def _quoted(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    # A control character cannot be shown as it is. bash and zsh read these escapes.
    escaped = word.encode(errors="surrogatepass").decode("latin-1").encode("unicode_escape")
    return "$'" + escaped.decode().replace("'", r"\'") + "'"


def _in_memory(source: str) -> bool:
    return source.startswith("<")


def _python_call(study: str, arguments: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    lines = [
        f"{name},  # {one_line(source)}" if _in_memory(source) else f"{source!r},"
        for name, source in arguments.items()
    ]
    lines += [f"{name}={value!r}," for name, value in settings.items()]
    return "\n    ".join([f"stethos.{study.replace(' ', '.')}(", *lines]) + "\n)"


def _option(name: str, value: Any) -> Iterator[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _option(name, item)
    else:
        word = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        # On its own, a value that starts with a hyphen would be read as another option.
        yield from [f"--{flag}={word}"] if word.startswith("-") else [f"--{flag}", word]
