"""Keys that follow content."""

import json
from collections.abc import Iterable
from pathlib import Path

import xxhash


def digest(value: object) -> str:
    """A hash of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True, default=str).encode())


def file_stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int, int]]:
    """Changes whenever one of the files may have, without reading them."""
    stats = sorted((str(path.resolve()), path.stat()) for path in paths if path.is_file())
    return [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for name, s in stats]
