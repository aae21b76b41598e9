"""The steps of one study, kept as they finish.

A step, such as a sweep of edits, holds functions that no key could follow. But a study that is run
again on the same files and settings, or by several processes at once, takes the same steps. So a
step is known by its study, by what can be hashed of it, and by how many like it came before.
"""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stethos.data.ragged import Integers
from stethos.ranks import this_rank
from stethos.store.cache import cache_folder
from stethos.store.keys import digest

if TYPE_CHECKING:
    from stethos.store.shards import Shards

Arrays = Sequence[NDArray[Any] | None]
LEAST_SECONDS = 1.0  # a quicker fit is not worth a file
_study: ContextVar[tuple[str | None, Counter[str]]] = ContextVar("study")


@contextmanager
def in_study(key: str | None) -> Iterator[None]:
    """Steps are kept until the study is over. Without a key, none is."""
    token = _study.set((key, Counter()))
    try:
        yield
    finally:
        _study.reset(token)
    if key and this_rank().of == 1:  # or a slower process may still need them
        shutil.rmtree(cache_folder() / "steps" / key, ignore_errors=True)


def next_step(about: object, arrays: Arrays, counts: Integers) -> "Shards | None":
    """Where the step's rows are kept, each with so many values."""
    from stethos.store.shards import Shards

    key, taken = _study.get((None, Counter()))
    if key is None:
        return None
    hashes = [a is None or xxhash.xxh3_128_hexdigest(np.ascontiguousarray(a).data) for a in arrays]
    taken[step := digest([about, hashes])] += 1
    rows = np.arange(len(counts)).astype("S16")
    return Shards("steps", f"{key}/{step}-{taken[step]}", rows, counts)


def resumable(about: object, arrays: Arrays, compute: Callable[[], Arrays]) -> Arrays:
    """A step that is done whole. It gives arrays, of which the last is not None."""
    import torch

    from stethos.store.shards import Piece

    shards = next_step(about, arrays, np.ones(1, np.int64))
    for _, kept in shards.found(np.ones(1, bool)) if shards else ():
        return [kept[k][0].numpy() if k in kept else None for k in range(max(kept) + 1)]
    started = time.monotonic()
    found = compute()
    if shards and time.monotonic() - started >= LEAST_SECONDS:
        tensors = {k: torch.tensor(a)[None] for k, a in enumerate(found) if a is not None}
        shards.add(Piece(np.zeros(1, np.int64), tensors))
    return found
