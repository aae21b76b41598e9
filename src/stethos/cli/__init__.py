"""The `stethos` command: parse, call one function, and print what it returns."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import cyclopts

from stethos import saved, studies
from stethos.cli.commands import as_command
from stethos.errors import InputError
from stethos.notices import notify

BAD_INPUT = 2
INTERRUPTED = 130


def _app() -> cyclopts.App:
    app = cyclopts.App(
        name="stethos",
        help="Ask a language model what it knows, with the controls that could refute the answer.",
        default_parameter=cyclopts.Parameter(negative_iterable=()),
        result_action="return_value",
    )
    functions: list[Any] = [*map(studies.named, studies.NAMES), saved.report, saved.cache]
    for place, function in enumerate(functions):
        app.command(as_command(function), sort_key=place)
    return app


def run(words: Sequence[str]) -> int:
    """The exit status of a command line."""
    try:
        _app()(list(words), print_error=False, exit_on_error=False)
    except (InputError, cyclopts.CycloptsError) as error:
        notify(f"Error: {' '.join(str(error).splitlines())}")
        return BAD_INPUT
    except KeyboardInterrupt:
        notify("Interrupted. What was captured is in the cache, so the same command resumes.")
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def main() -> None:
    sys.exit(run(sys.argv[1:]))
