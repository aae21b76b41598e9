"""The `stethos` command: parse, call one function, and print what it returns."""

import gc
import os
import sys
from collections.abc import Sequence
from itertools import count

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
    places = count()
    for name in studies.NAMES:
        app.command(as_command(studies.named(name)), sort_key=next(places))
    for name, members in studies.GROUPS.items():
        group = cyclopts.App(name=name, help=studies.folder(name).__doc__, sort_key=next(places))
        for member in members:
            group.command(as_command(studies.named(f"{name} {member}")), sort_key=next(places))
        app.command(group)
    for function in (saved.report, saved.cache):
        app.command(as_command(function), sort_key=next(places))
    return app


def run(words: Sequence[str]) -> int:
    """The exit status of a command line."""
    try:
        _app()(list(words), print_error=False, exit_on_error=False)
    except (InputError, cyclopts.CycloptsError) as error:
        notify(f"Error: {' '.join(str(error).splitlines())}")
        return BAD_INPUT
    except KeyboardInterrupt:
        notify("Interrupted. What was finished is in the cache, so the same command resumes.")
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def main() -> None:
    # Where the terminal's encoding lacks a character, a finished study still shows its result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    gc.freeze()  # or leaving takes most of a second, to collect torch's and transformers' objects
    sys.exit(status)
