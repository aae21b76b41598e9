"""One folder for each question: its function, procedure, result and figures."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

# Each is a folder here that defines a function of the same name, and a command.
NAMES = (
    *("probe", "ccs", "erase", "steer", "patch", "geometry"),
    *("compare", "fingerprint", "reshape", "recency", "interrogate", "capture"),
)
# Each is a folder that defines these functions, and a group of commands.
GROUPS = {"monitor": ("fit", "score", "verify", "serve")}
# Those that save a result.json.
WITH_RESULTS = {*NAMES, "monitor fit", "monitor score", "monitor verify"} - {"capture"}


def folder(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def named(name: str) -> Callable[..., Any]:
    """Such as "probe" or "monitor fit"."""
    words = name.split()
    return getattr(folder(words[0]), words[-1])
