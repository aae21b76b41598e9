"""Whether a job will fit in this machine's memory and on its disks."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from stethos.errors import InputError
from stethos.notices import notify
from stethos.ranks import this_rank
from stethos.store import cache

MOST_BYTES_IN_MEMORY = 1 << 30  # more states than this go to a temporary file
_COPIES_OF_A_LAYER = 2  # a study holds the layer that it is at, and one working copy
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def memory_bytes() -> int:
    """The machine's, or what a container or Slurm allows of it."""
    return min([psutil.virtual_memory().total, *_memory_limits()])


def _memory_limits() -> Iterator[int]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, kind, name = line.split(":", 2)
            group, file = Path(name.lstrip("/")), "memory.limit_in_bytes" if kind else "memory.max"
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    yield int((_CONTROL_GROUPS / kind / folder / file).read_text())


def spills(rows: int, widths: Sequence[int]) -> bool:
    """Whether these layers of states need a temporary file. If nothing will hold them, refuse."""
    size, held = _sizes(rows, widths)
    if size <= MOST_BYTES_IN_MEMORY:
        return False
    if held > (memory := memory_bytes()):
        raise InputError(
            f"Working on one layer of these {rows:,} states takes {gigabytes(held)} of memory, and "
            f"there is {gigabytes(memory)}. Use fewer rows, or --pool them to one state each."
        )
    if size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise no_disk(size)
    return True


def no_disk(size: int) -> InputError:
    folder = tempfile.gettempdir()
    return InputError(
        f"These activations need {gigabytes(size)}, and {folder} has "
        f"{gigabytes(shutil.disk_usage(folder).free)} free. Read fewer --layers or rows, or set "
        "TMPDIR."
    )


def estimate(rows: int, widths: Sequence[int], *, cached: bool) -> None:
    """Before a capture: refuse one that cannot fit, and say what a large one will take."""
    size, held = _sizes(rows, widths)
    fits = size <= cache.size_limit()
    if cached and not fits and this_rank().of > 1:
        raise InputError(
            f"The processes exchange {gigabytes(size)} of activations through the cache, which is "
            f"limited to {gigabytes(cache.size_limit())}. Raise STETHOS_CACHE_GB, or read fewer "
            "--layers."
        )
    if spills(rows, widths):
        notify(
            f"These activations take {gigabytes(size)} in {tempfile.gettempdir()}"
            f"{', and as much in the cache' if cached and fits else ''}. Working on a layer takes "
            f"at least {gigabytes(held)} of memory."
        )


def _sizes(rows: int, widths: Sequence[int]) -> tuple[int, int]:
    """Bytes of all the states, and of what is in memory at once."""
    return 4 * rows * sum(widths), 4 * rows * max(widths, default=0) * _COPIES_OF_A_LAYER
