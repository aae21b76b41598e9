"""Sharing work with earlier runs, and with the job's other processes, through the cache.

Processes exchange nothing but files. So they need no connection, and one that dies costs the others
only time.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from stethos.data.ragged import Integers
from stethos.notices import notify
from stethos.ranks import this_rank

LEAST_PATIENCE = 60.0  # seconds without news of the others, after which they are given up on
_given_up = False  # on the others, last time. A study has many steps, and should not wait at each

Done = TypeVar("Done", bound=tuple[Any, Any])  # a row or some rows, and what was found for them


class Store(Protocol[Done]):
    writable: bool

    def found(self, missing: NDArray[np.bool_]) -> Iterator[Done]:
        """What it has of the missing rows. The caller unmarks each as it comes."""

    def add(self, done: Done) -> None: ...


def through_cache(
    store: Store[Done],
    missing: NDArray[np.bool_],
    compute: Callable[[Integers], Iterable[Done]],
    ordered: Callable[[Integers], tuple[Integers, Integers]],
) -> Iterator[Done]:
    """Every missing row, once. `ordered` sorts rows and says what each costs."""
    global _given_up

    def found() -> Iterator[Done]:
        for done in store.found(missing):
            missing[done[0]] = False
            yield done

    def computed(rows: Integers) -> Iterator[Done]:
        for done in compute(rows) if len(rows) else ():
            missing[done[0]] = False
            store.add(done)
            yield done

    mine, rank = np.flatnonzero(missing), this_rank()
    if rank.of > 1 and len(mine):
        rows, work = ordered(mine)
        mine = rows[rank.takes(work)]
    yield from found()
    started = time.monotonic()
    yield from computed(mine[missing[mine]])
    if not missing.any():
        return

    latest = time.monotonic()
    patience = 0 if _given_up or not store.writable else max(LEAST_PATIENCE, latest - started)
    while True:
        looked = time.monotonic()
        for done in found():
            latest = time.monotonic()
            yield done
        if not missing.any() or time.monotonic() >= latest + patience:
            break
        time.sleep(min(max(0.05, time.monotonic() - looked), 5))  # spares a shared disk
    if missing.any() and not _given_up:
        notify(
            f"Nothing more has come from the other processes, so process {rank.number} computes "
            "their rows too. Check that they run the same command and share STETHOS_CACHE."
        )
    _given_up = bool(missing.any())
    yield from computed(np.flatnonzero(missing))
