"""A function as a command, with the same arguments and the same docstring."""

import inspect
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from json import dumps
from typing import Annotated, Any

from cyclopts import Group, Parameter

from stethos.errors import InputError
from stethos.notices import notify, printable
from stethos.ranks import this_rank
from stethos.workflows.options import GROUPS

_OWN = Group("Options", sort_key=0)
_GROUPS = {
    name: group
    for place, options in enumerate(GROUPS, 1)
    for group in [Group(str(options.__doc__), sort_key=place)]
    for name in options.__annotations__
}
_JSON = inspect.Parameter(
    "json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[
        bool, Parameter(help="Print the result alone, as JSON.", negative=(), group=_GROUPS["out"])
    ],
)


def as_command(function: Callable[..., Any]) -> Callable[..., None]:
    signature = inspect.signature(function)

    def command(*args: Any, json: bool = False, **kwargs: Any) -> None:
        if function.__name__ == "capture" and "out" not in kwargs:
            raise InputError("capture needs a folder to save in. Add --out.")
        with redirect_stdout(sys.stderr):  # libraries print, and standard output is the result's
            result = function(*args, **kwargs)
        if not this_rank().leads:
            return
        if json:
            print(dumps(result if isinstance(result, dict) else result.to_dict(), indent=1))
        else:
            _show(result)
        if out := kwargs.get("out"):
            notify(f"Saved in {out}.")

    parameters = [*map(_for_shell, signature.parameters.values()), _JSON]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _for_shell(parameter: inspect.Parameter) -> inspect.Parameter:
    """What may be any object in Python is a name or a path here."""
    kinds = {Any: str, list[Any] | None: list[str] | None}
    kind = kinds.get(parameter.annotation, parameter.annotation)
    kind = kind | None if parameter.default is None else kind
    if parameter.kind is not parameter.KEYWORD_ONLY:
        return parameter.replace(annotation=kind, kind=parameter.POSITIONAL_ONLY)
    settings = Parameter(
        group=_GROUPS.get(parameter.name, _OWN),
        negative=() if parameter.default is False else None,
        show_default=bool(parameter.default),
        consume_multiple=parameter.name in ("layers", "figures", "templates", "order", "balance")
        or None,
    )
    return parameter.replace(annotation=Annotated[kind, settings])


def _show(result: Any) -> None:
    if isinstance(result, dict):
        print(printable(f"{result['folder']} (limit {result['limit_bytes'] / 1e9:g} GB)"))
        for kind, held in result["contents"].items():
            print(f"  {kind:<14}{held['files']:>7,} files{held['bytes'] / 1e6:>12,.1f} MB")
        if result["freed_bytes"]:
            print(f"Freed {result['freed_bytes'] / 1e6:,.1f} MB.")
    elif hasattr(result, "verdict"):
        from stethos.reports.terminal import show

        show(result)
    else:
        print(printable(repr(result).strip("<>")))
