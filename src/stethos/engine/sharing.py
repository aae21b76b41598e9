"""Sharing a capture with earlier runs, and with the job's other processes, through the cache.

Processes exchange nothing but shards. So they need no connection, and one that dies costs the
others only time.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from stethos.data.ragged import Integers
from stethos.notices import notify
from stethos.ranks import this_rank
from stethos.store import cache
from stethos.store.shards import Piece, Shards

LEAST_PATIENCE = 60.0  # seconds without a new shard, after which the others are given up on


def through_cache(
    shards: Shards,
    missing: NDArray[np.bool_],
    compute: Callable[[Integers], Iterator[Piece]],
    ordered: Callable[[Integers], tuple[Integers, Integers]],
) -> Iterator[Piece]:
    """Every missing sequence, once. `ordered` sorts sequences and says what each costs."""

    def computed(rows: Integers) -> Iterator[Piece]:
        if len(rows):
            for piece in compute(rows):
                missing[piece.sequences] = False
                shards.add(piece)
                yield piece
            cache.prune(cache.size_limit())

    mine, rank = np.flatnonzero(missing), this_rank()
    if rank.of > 1:  # equal work, in one stretch, so that rows with a common prefix stay together
        rows, work = ordered(mine)
        mine = rows[(np.cumsum(work) - work) * rank.of // (work.sum() + 1) == rank.number]
    yield from shards.found(missing)
    started = time.monotonic()
    yield from computed(mine[missing[mine]])

    latest = time.monotonic()
    patience = max(LEAST_PATIENCE, latest - started)
    if missing.any():
        notify(f"Process {rank.number} of {rank.of} is waiting for the others' rows.")
    while missing.any() and shards.writable and time.monotonic() < latest + patience:
        time.sleep(0.2)
        for piece in shards.found(missing):
            latest = time.monotonic()
            yield piece
    if missing.any():
        notify("The other processes' rows did not reach the cache, so this one computes them too.")
        yield from computed(np.flatnonzero(missing))
