"""One folder for each question: its function, procedure, result and figures."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

# Each is a folder here that defines a function of the same name, and a command.
_PLANNED = "probe ccs erase steer patch geometry compare fingerprint reshape interrogate capture"
NAMES = tuple(
    n for n in _PLANNED.split() if Path(__file__).with_name(n).joinpath("__init__.py").exists()
)


def named(name: str) -> Callable[..., Any]:
    return getattr(import_module(f"{__name__}.{name}"), name)
