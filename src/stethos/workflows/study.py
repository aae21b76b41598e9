"""What happens around every study: its arguments are checked, and its result is kept and saved.

Nothing heavy is imported here, so that help, bad input and a repeated run need no torch.
"""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar, get_args, get_origin

from stethos.errors import InputError, first_line, is_out_of_memory
from stethos.notices import notify
from stethos.ranks import this_rank

P = ParamSpec("P")
R = TypeVar("R")


def with_options(function: Callable[P, R]) -> Callable[P, R]:
    """Spell out `**options: Unpack[...]` in the signature and docstring, and check arguments.

    The function gets every option, with defaults filled in. Its docstring ends with `Args:`.
    """
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    doc = inspect.cleandoc(function.__doc__ or "")
    names = {parameter.name for parameter in own}
    for name, hint in get_args(rest.annotation)[0].__annotations__.items():
        if name not in names:
            kind, option = get_args(hint)
            own.append(
                inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default, annotation=kind)
            )
            doc += f"\n    {name}: {option.help}"
    signature = signature.replace(parameters=own)

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        given = {n: _coerced(signature.parameters[n], v) for n, v in bound.arguments.items()}
        if not 0 <= (given.get("seed") or 0) < 2**32:
            raise InputError(f"--seed is from 0 to {2**32 - 1}, not {given['seed']}.")
        bound.apply_defaults()
        try:
            return function(**bound.arguments | given)  # type: ignore[call-arg]
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                f"The memory ran out ({first_line(error).partition('. ')[0]}). Use fewer rows, a "
                "lower --max-tokens with --truncate, or --dtype bfloat16. If a GPU holds the model "
                "but not a layer's states too, `capture` them, and study those with --device cpu."
            ) from error

    checked.__doc__ = doc
    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


def study(function: Callable[P, R]) -> Callable[P, R]:
    """`with_options`, and the result is remembered in the cache and saved to `out`.

    Of several processes only the first saves. The class that the function returns lives in the
    `result` module beside it.
    """

    @wraps(function)
    def run(**arguments: Any) -> Any:
        from stethos.reports.folder import check_folder
        from stethos.workflows.memo import recalled

        out, figures = arguments["out"], arguments["figures"] or ()
        if figures and out is None:
            raise InputError("--figures needs a folder to save them in. Add --out.")
        if saves := out is not None and this_rank().leads:
            check_folder(out, figures, result_class(function).SAVES)
        result = recalled(function, result_class(function), arguments)
        if saves:
            result.save(out, figures)
        return result

    return with_options(run)  # type: ignore[arg-type]


def result_class(function: Callable[..., Any]) -> Any:
    name = inspect.signature(function).return_annotation
    return getattr(import_module(f"{function.__module__}.result"), name)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _coerced(parameter: inspect.Parameter, value: Any) -> Any:
    """The value as its annotation has it. One item stands for a list of it."""
    kind = parameter.annotation
    if kind is Any or value is None is parameter.default:
        return value
    choices = get_args(kind) or (kind,)
    if str in choices and get_origin(kind) is not list and value is not None:
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if lists := [choice for choice in (kind, *choices) if get_origin(choice) is list]:
        several = isinstance(value, list | tuple | range) and not _is_rows(value)
        value = list(value) if several else [value]
        if get_args(lists[0]) == (Any,):
            return value
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Input ")
        raise InputError(f"{flag(parameter.name)} {problem}, not {value!r}.") from None


def _is_rows(value: Any) -> bool:
    """Whether this is one table as a list of rows, and not a list of tables."""
    if not value or not isinstance(value[0], dict):
        return False
    return any(isinstance(cell, str) or not hasattr(cell, "__len__") for cell in value[0].values())


def announce_columns(found: Mapping[str, str | None], given: Mapping[str, Any]) -> None:
    """Say which columns were chosen for the options that the user left out."""
    if unnamed := [f"{flag(k)} {name!r}" for k, name in found.items() if name and not given[k]]:
        notify(f"Columns found: {', '.join(unnamed)}.")


def settings_of(arguments: Mapping[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    """What repeats a run: the seed, and each other keyword that is not at its default."""
    parameters = inspect.signature(function).parameters
    return {
        name: plain(value)
        for name, value in arguments.items()
        if name in parameters
        and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
        and name not in ("out", "figures", "cache")
        and (name == "seed" or plain(value) != parameters[name].default)
    }


def plain(value: Any) -> Any:
    """The value as JSON can hold it. Data in memory is named by its type."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and len(value) <= 100:
        return [plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<{type(value).__name__}>"
