"""Requests to one server: many at once, with bounded retries, and counted."""

import json
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property, partial
from typing import Any, TypeVar

from stethos.data.wording import listed
from stethos.engine.endpoints.address import KEYS, Endpoint
from stethos.errors import InputError
from stethos.notices import printable

try:
    import openai
except ImportError:
    raise InputError(
        "Endpoints need the openai client: pip install '.[endpoints]' in the stethos folder, "
        "or pip install openai."
    ) from None

T = TypeVar("T")
R = TypeVar("R")

MALFORMED = "the server's reply is not in OpenAI's format"
_PLAIN_HEADERS = {"accept", "accept-encoding", "connection", "content-length", "content-type"}
_PLAIN_HEADERS |= {"host", "user-agent"}
_FAILURES_TO_GIVE_UP = 32  # in a row, each after all its retries


class RequestError(Exception):
    """A request failed, and others may not. The message holds no key."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.refused = status in (400, 422)  # because of what was in it


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.usage = Counter[str](requests=0, prompt_tokens=0, completion_tokens=0)
        self._key = endpoint.key()
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(endpoint.concurrency)  # over all callers' threads
        self._answered, self._failures = False, 0
        prepare = partial(_prepare, self._key, endpoint.is_openai, self.usage, self._lock)
        self._client = openai.OpenAI(
            base_url=endpoint.base,
            api_key="unused",  # so that the client does not look for one
            max_retries=endpoint.retries,
            timeout=endpoint.timeout,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, event_hooks={"request": [prepare]}
            ),
        )
        weakref.finalize(self, self._client.close)

    @cached_property
    def model(self) -> str:
        if self.endpoint.model:
            return self.endpoint.model
        try:
            names = [str(model["id"]) for model in self.request("/models")["data"]]
        except (RequestError, KeyError, TypeError):
            names = []
        if len(names) != 1:
            has = f"has the models {listed(names)}" if names else "lists no model"
            raise InputError(f"{self.endpoint} {has}. Name one, as in NAME@{self.endpoint.url}.")
        return names[0]

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        if self._failures >= _FAILURES_TO_GIVE_UP:
            raise RequestError("not sent, since the server keeps failing")
        try:
            with self._slots:
                if body is None:
                    reply = self._client.get(path, cast_to=object)
                else:
                    reply = self._client.post(path, cast_to=object, body=body)
        except json.JSONDecodeError:
            raise RequestError(MALFORMED) from None
        except (openai.APIError, UnicodeError) as error:
            raise self._explained(error) from None  # the cause holds the request, and so the key
        self._answered, self._failures = True, 0
        return reply

    def count(self, reply: Any, written: int = 0) -> None:
        """Add a reply's tokens. Some servers report only their first choice's."""
        usage = reply.get("usage") or {}
        with self._lock:
            self.usage["prompt_tokens"] += usage.get("prompt_tokens") or 0
            self.usage["completion_tokens"] += max(usage.get("completion_tokens") or 0, written)

    def each(self, work: Callable[[T], R], jobs: Sequence[T]) -> Iterator[R]:
        """The outcomes, as they come. An interruption starts no further job."""
        self._failures = 0
        pool = ThreadPoolExecutor(self.endpoint.concurrency)
        try:
            for future in as_completed([pool.submit(work, job) for job in jobs]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _explained(self, error: Exception) -> Exception:
        """Until a server has answered once, what would fail every request is bad input."""
        status = getattr(error, "status_code", None)
        body = getattr(error, "body", None) or error
        said = str(body.get("message", body) if isinstance(body, dict) else body)
        # Servers quote the key that they reject.
        said = printable(said.replace(self._key, "[key]") if self._key else said)[:400]
        if status in (401, 403):
            said = "it wants a key" if self._key is None else "it refuses the key"
        message = f"HTTP {status}: {said}" if status else said.rstrip(".")
        unreachable = type(error) is openai.APIConnectionError
        if not self._answered and (unreachable or status in (301, 302, 307, 308, 401, 403, 404)):
            key = (
                "OPENAI_API_KEY"
                if self.endpoint.is_openai
                else f"{KEYS} to {self.endpoint.url}=KEY"
            )
            remedy = f"Set {key}" if status in (401, 403) else "Check its address and model name"
            return InputError(f"{self.endpoint} cannot be used ({message}). {remedy}.")
        failure = RequestError(message, status)
        with self._lock:
            self._failures += not failure.refused
        return failure


def _prepare(
    key: str | None, is_openai: bool, usage: Counter[str], lock: threading.Lock, request: Any
) -> None:
    """The client adds headers from OPENAI_ variables, which are for OpenAI's address alone."""
    if not is_openai:
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
    if key:
        request.headers["authorization"] = f"Bearer {key}"
    else:
        request.headers.pop("authorization", None)
    with lock:
        usage["requests"] += 1
