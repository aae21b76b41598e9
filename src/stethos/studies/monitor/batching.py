"""One worker that scores all waiting requests together."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from stethos.engine.encoding import Encoded
from stethos.studies.monitor.fitted import Monitor
from stethos.studies.monitor.reader import joined
from stethos.studies.monitor.traces import Scored

_INPUTS_AT_ONCE = 64
_RECENT = 200
Answer = list[Scored] | Exception


class FullError(Exception):
    """The queue has no room."""


class Batcher:
    """It never waits to fill a batch: the next forms while the model runs the last."""

    def __init__(self, monitor: Monitor, max_queue: int) -> None:
        self.monitor, self.max_queue = monitor, max_queue
        self.waiting = 0  # inputs, with those that are being scored
        self.recent: deque[Scored] = deque(maxlen=_RECENT)
        self._queue: deque[tuple[list[Any], asyncio.Future[Answer]]] = deque()
        self._thread = ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def score(self, inputs: list[Any]) -> list[Scored]:
        if self.waiting + len(inputs) > self.max_queue:
            raise FullError
        self.waiting += len(inputs)
        self._queue.append((inputs, future := asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        if isinstance(answer := await asyncio.shield(future), Exception):
            raise answer
        self.recent += answer
        return answer

    async def _work(self) -> None:
        while self._queue:
            batch, size = [], 0
            while self._queue and size < _INPUTS_AT_ONCE:
                batch.append(self._queue.popleft())
                size += len(batch[-1][0])
            requests = [inputs for inputs, _ in batch]
            answers = await asyncio.wrap_future(self._thread.submit(self._answers, requests))
            self.waiting -= size
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)

    def _answers(self, requests: list[list[Any]]) -> list[Answer]:
        """Each request is tokenized alone, so that none changes how another is read."""
        answers: list[Any] = [self._encoded(inputs) for inputs in requests]
        good = [place for place, found in enumerate(answers) if isinstance(found, Encoded)]
        if good:
            scored = self._scored([answers[place] for place in good])
            for place, answer in zip(good, scored, strict=True):
                answers[place] = answer
        return answers

    def _encoded(self, inputs: list[Any]) -> Encoded | Exception:
        try:
            return self.monitor.reader.encode(self.monitor.examples(inputs, "the request"))
        except Exception as error:  # it is raised again in its own request
            return error

    def _scored(self, parts: list[Encoded]) -> list[Answer]:
        try:
            measured = self.monitor.measure(joined(parts), lambda row: f"input {row + 1}")
            rows = iter(self.monitor.scored(measured))
        except Exception as error:
            # Only the request that the model fails on is to hear of it.
            return [error] if len(parts) == 1 else [self._scored([part])[0] for part in parts]
        return [list(islice(rows, len(part.sequences))) for part in parts]
