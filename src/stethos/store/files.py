"""Writing files so that half of one is never taken for the whole."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A place to write, which takes the path's name only once it is complete."""
    # A folder of its own, since safetensors makes a further temporary file beside its target.
    (folder := path.with_name(f".{uuid.uuid4().hex}.partial")).mkdir(parents=True)
    try:
        yield folder / path.name
        (folder / path.name).replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def flush(path: Path) -> None:
    """For what the user keeps: it is on the disk before it replaces the old file."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_durably(path: Path, data: bytes) -> None:
    with atomically(path) as partial:
        partial.write_bytes(data)
        flush(partial)


def remove_partials(folder: Path) -> None:
    """What a killed run was writing, in a folder that has one writer at a time."""
    for path in folder.glob(".*.partial"):
        if PARTIAL.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
