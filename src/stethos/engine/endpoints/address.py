"""Naming a model on a server, and finding the key that belongs to that server alone."""

import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from stethos.errors import InputError

_OPENAI = "https://api.openai.com/v1"
_NAMED = re.compile(r"(?:(?P<model>(?:(?!://).)+?)@)?(?P<url>https?://.*)", re.DOTALL | re.I)
KEYS = "STETHOS_API_KEYS"


@dataclass(frozen=True)
class Endpoint:
    """A model on an OpenAI-compatible server. It holds no key.

    Args:
        url: Such as http://127.0.0.1:8080/v1.
        model: Its name there. A server with one model needs none.
        key_variable: The environment variable that holds this server's key.
        concurrency: The most requests at once.
        retries: The most times to repeat a request that is throttled, fails or times out.
        timeout: Seconds to wait for a reply.
    """

    url: str
    model: str | None = None
    key_variable: str | None = None
    concurrency: int = 8
    retries: int = 4
    timeout: float = 120.0

    def __post_init__(self) -> None:
        # These messages quote nothing, since what was typed may hold a key.
        if _origin(self.url) is None:
            raise InputError("An endpoint's address looks like http://127.0.0.1:8080/v1.")
        if re.search(r"[@?#]", self.url):
            raise InputError(
                f"An endpoint's address may hold no password or query. Put its key in {KEYS}."
            )
        if self.concurrency < 1 or self.retries < 0 or not self.timeout > 0:
            raise InputError("An endpoint needs concurrency from 1, retries from 0 and a timeout.")

    def __str__(self) -> str:
        return f"{self.model}@{self.url}" if self.model else self.url

    @property
    def base(self) -> str:
        url = self.url.rstrip("/")
        return url if urlsplit(url).path else f"{url}/v1"

    @property
    def is_openai(self) -> bool:
        """Whether this is the server that the OPENAI_ variables are for."""
        return _origin(self.url) == _origin(_openai_url())

    def key(self) -> str | None:
        """The key that was given for this scheme, host and port, and never another's."""
        key = self._given_key()
        if key and not re.fullmatch(r"[!-~]+", key):  # a client would quote it in its error
            raise InputError(f"The key for {self} holds a space or an odd character.")
        return key

    def _given_key(self) -> str | None:
        if self.key_variable:
            if not (key := os.environ.get(self.key_variable, "").strip()):
                raise InputError(f"The variable that key_variable names for {self} is not set.")
            return key
        keys = {_origin(_openai_url()): os.environ.get("OPENAI_API_KEY", "").strip()}
        for entry in os.environ.get(KEYS, "").split():
            url, _, key = entry.partition("=")
            if not (key and _origin(url)):
                raise InputError(f"{KEYS} must hold pairs such as https://host=KEY, with spaces.")
            keys[_origin(url)] = key
        return keys.get(_origin(self.url)) or None


def endpoint_of(model: Any) -> Endpoint | None:
    """The endpoint meant by URL, NAME@URL or openai:NAME. None for any other model."""
    if not isinstance(model, str):
        return model if isinstance(model, Endpoint) else None
    if model.startswith("openai:") and "://" not in model:
        return Endpoint(_openai_url(), model.removeprefix("openai:") or None)
    return Endpoint(**named.groupdict()) if (named := _NAMED.fullmatch(model)) else None  # type: ignore[arg-type]


def _openai_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or _OPENAI


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        return None
    # Parsers disagree on where a host with a backslash or a space in it ends.
    plain = parts.scheme in ("http", "https") and not re.search(r"[\s\\]", url)
    return (parts.scheme, parts.hostname, port) if plain and parts.hostname else None
