"""Going on in smaller batches when the memory runs out."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from stethos.data.ragged import Integers
from stethos.errors import is_out_of_memory
from stethos.store.sharing import Done

_SHARES = [4.0**-power for power in range(9)]  # the last is one token of the largest batch


def shrinking(
    compute: Callable[[Integers, float], Iterable[Done]], rows: Integers
) -> Iterator[Done]:
    """`compute` gets the unfinished rows, and the share of its usual batch that it may use."""
    finished = np.zeros(rows.max(initial=0) + 1, dtype=bool)
    for share in _SHARES:
        try:
            for done in compute(left, share) if len(left := rows[~finished[rows]]) else ():
                finished[done[0]] = True
                yield done
            return
        except (MemoryError, RuntimeError) as error:
            if share == _SHARES[-1] or not is_out_of_memory(error):
                raise
