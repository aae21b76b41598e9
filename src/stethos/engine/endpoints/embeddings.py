"""Embedding texts with a server."""

from collections.abc import Iterator, Sequence
from typing import Any

from stethos.engine.endpoints.connection import MALFORMED, Connection, RequestError
from stethos.errors import InputError
from stethos.store.keys import digest
from stethos.store.replies import replies

_TEXTS_AT_ONCE = 64


def embeddings(connection: Connection, texts: Sequence[str], *, cache: bool) -> list[Any]:
    """A vector for each text, or None for one that the server fails on."""
    model, errors = connection.model, []

    def compute(missing: list[str]) -> Iterator[tuple[int, Any]]:
        def attempt(places: range) -> tuple[range, list[Any]]:
            body = {"model": model, "input": [missing[place] for place in places]}
            try:
                reply = connection.request("/embeddings", body | {"encoding_format": "float"})
                connection.count(reply)
                vectors = {item["index"]: item["embedding"] for item in reply["data"]}
                return places, [[*map(float, vectors[index])] for index in range(len(places))]
            except InputError:
                raise
            except RequestError as error:
                errors.append(str(error))
            except (KeyError, TypeError, AttributeError, ValueError):
                errors.append(MALFORMED)
            return places, []

        every, alone = range(len(missing)), []
        batches = [every[at : at + _TEXTS_AT_ONCE] for at in every[::_TEXTS_AT_ONCE]]
        for places, vectors in connection.each(attempt, batches):
            yield from zip(places, vectors, strict=False)
            alone += [] if vectors else [every[place : place + 1] for place in places]
        # One text that is too long fails its whole batch.
        for places, vectors in connection.each(attempt, alone):
            yield places[0], vectors[0] if vectors else None

    source = digest([connection.endpoint.base, model, "embeddings"]) if cache else None
    found = replies(source, texts, compute)
    if errors and not any(found):
        raise InputError(f"{connection.endpoint} embeds nothing ({errors[0]}). Check --embedder.")
    return found
