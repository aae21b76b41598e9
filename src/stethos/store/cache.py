"""The cache folder: where it is, how large it may grow, and small values kept in it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from stethos.errors import InputError
from stethos.notices import notify
from stethos.store.files import PARTIAL, atomically
from stethos.store.keys import digest

KINDS = ("activations", "fingerprints", "replies", "results", "scripts", "stages", "steps")
# STETHOS_CACHE may name a folder that holds other things. Only files named like ours are ours.
_OURS = re.compile(r"[0-9a-f]{32}(\.safetensors)?")


def cache_folder() -> Path:
    return Path(os.environ.get("STETHOS_CACHE") or user_cache_path("stethos")).expanduser()


def size_limit() -> int:
    """In bytes."""
    setting = os.environ.get("STETHOS_CACHE_GB") or "20"
    try:
        return int(float(setting) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"STETHOS_CACHE_GB must be a number, not {setting!r}.") from None


def entries(kind: str) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in (cache_folder() / kind).rglob("*"):
        with suppress(OSError):  # another run may be pruning
            ours = _OURS.fullmatch(path.name) or PARTIAL.fullmatch(path.parent.name)
            if ours and path.is_file():
                found.append((path, path.stat()))
    return found


def prune(limit: int) -> int:
    """Remove what was used longest ago until the rest fits the limit. Returns the bytes freed."""
    files = sorted((e for kind in KINDS for e in entries(kind)), key=lambda e: e[1].st_mtime_ns)
    excess, freed = sum(stat.st_size for _, stat in files) - limit, 0
    for path, stat in files:
        if freed >= excess:
            break
        with suppress(OSError):
            path.unlink()
            freed += stat.st_size
            path.parent.rmdir()  # only once it is empty
    return freed


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # results quote users' texts
    with atomically(path) as partial:
        yield partial


def recall(kind: str, key: str) -> str | None:
    path = cache_folder() / kind / key
    try:
        checksum, _, value = path.read_bytes().decode().partition("\n")
    except (OSError, ValueError):
        return None
    mark_used(path)
    return value if checksum == digest(value) else None


def remember(kind: str, key: str, value: str) -> bool:
    """Whether it could be written. A failure costs time later, and never the result."""
    try:
        with writing(cache_folder() / kind / key) as partial:
            partial.write_bytes(f"{digest(value)}\n{value}".encode())
    except OSError as error:
        notify(f"The cache could not be written: {error}")
        return False
    return True


def remembered(kind: str, key: str, compute: Callable[[], str]) -> str:
    if (value := recall(kind, key)) is None:
        remember(kind, key, value := compute())
    return value
