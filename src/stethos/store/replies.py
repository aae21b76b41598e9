"""What models have replied, one file for each, so that an interrupted run resumes."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stethos.data.ragged import Integers
from stethos.ranks import this_rank
from stethos.store import cache
from stethos.store.keys import digest
from stethos.store.sharing import through_cache

T = TypeVar("T")
Reply = tuple[int, Any]  # after its request's place
_FEWEST_TO_PRUNE = 1000  # pruning looks at every file, which a few small replies do not repay
_FAILED = ""  # tells the job's other processes to try for themselves, and not to wait


def replies(
    source: str | None,
    requests: Sequence[T],
    compute: Callable[[list[T]], Iterable[Reply]],
    worth_keeping: Callable[[Any], bool] = lambda reply: reply is not None,
) -> list[Any]:
    """A reply to each request, as JSON can hold it. Equal requests are computed once.

    `compute` yields (place in the list that it was given, reply), in any order, and each is kept
    as it comes. `source` identifies who replies; without one the cache is not used.
    """
    keys = [digest([source, request]) for request in requests]
    distinct = dict(zip(keys, requests, strict=True))
    asked, every = list(distinct.values()), np.arange(len(distinct))

    def computed(places: Integers) -> Iterator[Reply]:
        for at, reply in compute([asked[place] for place in places]) if len(places) else ():
            yield int(places[at]), reply

    def ordered(places: Integers) -> tuple[Integers, Integers]:
        """A request begins with its prompt, so like prompts become neighbours."""
        order = sorted(places, key=lambda place: json.dumps(asked[place], default=str))
        return np.array(order), np.ones_like(places)

    files = _Files(list(distinct), computed, worth_keeping)
    found = dict(through_cache(files, every >= 0, computed, ordered) if source else computed(every))
    if files.added >= _FEWEST_TO_PRUNE:
        cache.prune(cache.size_limit())
    by_key = {key: found[place] for place, key in enumerate(distinct)}
    return [by_key[key] for key in keys]


@dataclass
class _Files:
    keys: list[str]
    compute: Callable[[Integers], Iterator[Reply]]
    worth_keeping: Callable[[Any], bool]
    writable: bool = True
    added: int = 0

    def found(self, missing: NDArray[np.bool_]) -> Iterator[Reply]:
        failed = []
        for place in np.flatnonzero(missing).tolist():
            if text := cache.recall("replies", self.keys[place]):
                yield place, json.loads(text)
            elif text == _FAILED:
                failed.append(place)
        for done in self.compute(np.array(failed, dtype=np.int64)):
            self.add(done)
            yield done

    def add(self, done: Reply) -> None:
        place, reply = done
        text = json.dumps(reply) if self.worth_keeping(reply) else _FAILED
        if self.writable and (text or this_rank().of > 1):
            self.writable = cache.remember("replies", self.keys[place], text)
            self.added += 1
