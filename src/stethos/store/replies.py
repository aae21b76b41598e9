"""What models have replied, one file for each, so that an interrupted run resumes."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from stethos.store import cache
from stethos.store.keys import digest

T = TypeVar("T")
_FEWEST_TO_PRUNE = 1000  # pruning looks at every file, which a few small replies do not repay


def replies(
    source: str | None,
    requests: Sequence[T],
    compute: Callable[[list[T]], Iterable[tuple[int, Any]]],
    worth_keeping: Callable[[Any], bool] = lambda reply: reply is not None,
) -> list[Any]:
    """A reply to each request, as JSON can hold it. Equal requests are computed once.

    `compute` yields (place in the list that it was given, reply), in any order, and each is kept
    as it comes. `source` identifies who replies; without one the cache is not used.
    """
    keys = [digest([source, request]) for request in requests]
    distinct = dict(zip(keys, requests, strict=True))
    texts = {key: cache.recall("replies", key) for key in distinct} if source else {}
    found = {key: json.loads(text) for key, text in texts.items() if text}
    if missing := [key for key in distinct if key not in found]:
        for place, reply in compute([distinct[key] for key in missing]):
            found[missing[place]] = reply
            if source and worth_keeping(reply):
                cache.remember("replies", missing[place], json.dumps(reply))
    if source and len(missing) >= _FEWEST_TO_PRUNE:
        cache.prune(cache.size_limit())
    return [found[key] for key in keys]
