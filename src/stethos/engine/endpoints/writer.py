"""Writing with a server, whichever of the protocol's fields it refuses or ignores."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from stethos.engine.endpoints.address import Endpoint
from stethos.engine.endpoints.choices import echoed, sample_of
from stethos.engine.endpoints.connection import MALFORMED, Connection, RequestError
from stethos.engine.generation.contract import Draw, Sample, cached_samples
from stethos.errors import InputError
from stethos.notices import notify, progress
from stethos.store.keys import digest

# Servers narrow the distribution by default, which would make samples agree too often.
_WHOLE_DISTRIBUTION = {"top_k": 0, "min_p": 0}
_OPTIONAL = ("n", "top_k", "min_p", "top_p", "logprobs", "echo", "seed", "stop", "temperature")
_OPEN_ENDED = "Make up a list of ten unusual words:"

Job = list[tuple[int, Draw]]  # draws that differ only in their seeds, each with its place


class ServerWriter:
    chats = True

    def __init__(self, endpoint: Endpoint, *, cache: bool) -> None:
        self.name, self.connection, self._cache = str(endpoint), Connection(endpoint), cache
        self._unusable = set(_WHOLE_DISTRIBUTION) if endpoint.is_openai else set()
        self._varies: bool | None = None

    @property
    def varies(self) -> bool:
        return self._varies is not False

    def write(self, draws: Sequence[Draw], description: str = "Generating") -> list[Sample]:
        found = self._cached(draws, description)
        if self._varies is None:
            self._check_temperature(draws, found)
        return found

    def _cached(self, draws: Sequence[Draw], description: str) -> list[Sample]:
        model = self.connection.model
        source = digest([self.connection.endpoint.base, model]) if self._cache else None
        return cached_samples(source, draws, lambda missing: self._written(missing, description))

    def _check_temperature(self, draws: Sequence[Draw], found: list[Sample]) -> None:
        """Samples that all agree may be sure of themselves, so an open question settles it."""
        texts: dict[str, dict[int, str]] = defaultdict(dict)
        for draw, sample in zip(draws, found, strict=True):
            if draw.temperature and sample.text:
                texts[digest(draw.prompt)][draw.seed] = sample.text
        counts = [len(set(some.values())) for some in texts.values() if len(some) > 1]
        if counts and max(counts) == 1:
            chat = not isinstance(draws[0].prompt, str)
            prompt: Any = [{"role": "user", "content": _OPEN_ENDED}] if chat else _OPEN_ENDED
            tests = self._cached([Draw(prompt, 1.0, seed, 24) for seed in range(4)], "Checking")
            written = [sample.text for sample in tests if sample.text]
            counts = [len(set(written))] if len(written) > 1 else []
        if counts:
            self._varies = max(counts) > 1
            if not self._varies:
                notify(f"{self.name} ignores the temperature: its samples are all the same.")

    def _written(self, draws: list[Draw], description: str) -> Iterator[tuple[int, Sample]]:
        jobs: dict[Any, Job] = defaultdict(list)
        for place, draw in enumerate(draws):
            jobs[digest(draw._replace(seed=0)) if draw.temperature else place].append((place, draw))
        waiting = list(jobs.values())
        with progress(description, len(draws), "sample") as bar:
            while waiting:
                if "n" in self._unusable:
                    waiting = [[one] for job in waiting for one in job]
                now, waiting = waiting, []
                for job, samples in self.connection.each(self._attempt, now):
                    yield from zip((place for place, _ in job), samples, strict=False)
                    bar.update(min(len(samples), len(job)))
                    if rest := job[len(samples) :]:
                        self._unusable.add("n")
                        waiting.append(rest)

    def _attempt(self, job: Job) -> tuple[Job, list[Sample]]:
        """One sample at least. Those that the server leaves out are asked for again."""
        draw = job[0][1]
        try:
            if draw.given is not None:
                return job, [self._followed(draw.prompt, draw.given)]
            return job, self._drawn(draw, len(job))
        except InputError:
            raise
        except RequestError as error:
            problem = str(error)
        except (KeyError, IndexError, TypeError, AttributeError, ValueError):
            problem = MALFORMED
        return job, [Sample(None, error=problem)] * len(job)

    def _drawn(self, draw: Draw, count: int) -> list[Sample]:
        body: dict[str, Any] = {"max_tokens": draw.max_tokens, "temperature": draw.temperature}
        if isinstance(draw.prompt, str):
            path, body = "/completions", body | {"prompt": draw.prompt, "logprobs": 1}
        else:
            path, body = "/chat/completions", body | {"messages": draw.prompt, "logprobs": True}
        if draw.temperature:
            body |= {"seed": draw.seed, "top_p": 1, **_WHOLE_DISTRIBUTION}
        body |= {"stop": draw.stop[:4]} if draw.stop else {}
        reply = self._post(path, body | ({"n": count} if count > 1 else {}))
        first, *others = map(sample_of, reply["choices"])
        self.connection.count(reply, sum(len(s.logprobs or ()) for s in (first, *others)))
        return [sample.cut(draw.stop) for sample in (first, *others)]

    def _followed(self, prompt: Any, given: str) -> Sample:
        if "echo" in self._unusable or not isinstance(prompt, str):
            return Sample(given)
        body = {"prompt": prompt + given, "echo": True, "logprobs": 1, "max_tokens": 1}
        reply = self._post("/completions", body)
        self.connection.count(reply)
        choice = reply["choices"][0]
        if given not in choice["text"]:
            self._unusable.add("echo")
        return echoed(choice, prompt, given)

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        """Fields that the server refuses are left out, and stay out once that has worked."""
        unusable = set(self._unusable)
        while True:
            sent = {name: value for name, value in body.items() if name not in unusable}
            if "max_tokens" in unusable:
                sent["max_completion_tokens"] = body["max_tokens"]
            try:
                reply = self.connection.request(path, sent | {"model": self.connection.model})
            except RequestError as error:
                if not (error.refused and (blamed := _blamed(str(error), sent))):
                    raise
                unusable |= blamed
            else:
                if "temperature" in unusable - self._unusable:
                    notify(f"{self.name} takes no temperature, so it samples at its own.")
                self._unusable |= unusable
                return reply


def _blamed(message: str, sent: dict[str, Any]) -> set[str]:
    """The fields that a refusal names, or else those that servers most often lack."""
    words = set(re.findall(r"(?<!\\)\b\w+", message))
    if "max_completion_tokens" in words and "max_tokens" in sent:
        return {"max_tokens"}
    suspects = words.intersection(_OPTIONAL), {"n"}, set(_WHOLE_DISTRIBUTION)
    return next(filter(None, (some & sent.keys() for some in suspects)), set())
