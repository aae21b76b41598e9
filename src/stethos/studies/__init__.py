"""One folder for each question: its function, procedure, result and figures."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# Each is a folder here that defines a function of the same name, and a command.
NAMES = ("probe", "capture")


def named(name: str) -> Callable[..., Any]:
    return getattr(import_module(f"{__name__}.{name}"), name)
