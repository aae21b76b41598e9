"""The versions that a result was made with."""

import platform
from importlib.metadata import version

_LIBRARIES = ("stethos", "torch", "transformers", "tokenizers", "numpy", "scikit-learn")


def versions() -> dict[str, str]:
    found = {name: version(name) for name in _LIBRARIES}
    return {**found, "python": platform.python_version()}
