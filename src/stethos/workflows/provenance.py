"""What a result was made from, and with which versions."""

import platform
from importlib.metadata import version
from typing import Any

from stethos.data.table import Table
from stethos.reports.result import Provenance

_LIBRARIES = ("stethos", "torch", "transformers", "tokenizers", "numpy", "scikit-learn")


def provenance(
    model: str, fingerprint: str | None, table: Table, settings: dict[str, Any]
) -> Provenance:
    return Provenance(
        model=model,
        fingerprint=fingerprint,
        data=table.source,
        data_hash=table.digest(),
        settings=settings,
        versions=versions(),
    )


def versions() -> dict[str, str]:
    found = {name: version(name) for name in _LIBRARIES}
    return {**found, "python": platform.python_version()}
