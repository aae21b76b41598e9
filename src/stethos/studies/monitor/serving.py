"""Where the service may listen, and running it."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any

from stethos.errors import InputError
from stethos.notices import notify
from stethos.studies.monitor.spec import Spec

if TYPE_CHECKING:
    from stethos.studies.monitor.fitted import Monitor

_SPARE_CONNECTIONS = 256  # beyond one for each place in the queue


@dataclass
class Tally:
    """The requests to score that a service has had."""

    answered: int = 0
    refused: int = 0

    def to_dict(self) -> dict[str, int]:
        return asdict(self)

    def __repr__(self) -> str:
        return f"<Stopped. Requests answered: {self.answered:,}; refused: {self.refused:,}.>"


def is_loopback(host: str) -> bool:
    """No name is looked up, since it could stand for anything tomorrow."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def run(
    dir: Any,
    opened: Callable[[], "Monitor"],
    host: str,
    port: int,
    token: str | None,
    max_bytes: int,
    max_queue: int,
) -> Tally:
    token = (token or os.environ.get("STETHOS_TOKEN", "")).strip() or None
    if not (token or is_loopback(host)):
        raise InputError(
            f"Other machines could reach {host!r}, so it needs a token. Set STETHOS_TOKEN, or "
            "leave out --host."
        )
    if min(max_bytes, max_queue) < 1 or not 0 <= port < 1 << 16:
        raise InputError("--max-bytes and --max-queue are 1 or more, and --port is 0 to 65535.")
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError(
            "Serving needs FastAPI and uvicorn: pip install '.[serve]' in the stethos folder, or "
            "pip install fastapi uvicorn."
        )
    Spec.read(dir)
    # Every batch has a new shape, and oneDNN would keep most of a gigabyte of kernels for them.
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, "64")
    with _bound(host, port) as listener:
        import uvicorn

        from stethos.studies.monitor.service import application

        tally = Tally()
        app = application(opened(), tally, token, max_bytes, max_queue)
        most = max_queue + _SPARE_CONNECTIONS
        config = uvicorn.Config(
            app, log_level="warning", limit_concurrency=most, timeout_graceful_shutdown=30
        )
        listener.listen(config.backlog)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        notify(f"Serving at {address}, which {address}/docs describes. Ctrl-C stops it.")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    return tally


def _bound(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a port in use is refused at once."""
    # asyncio turns off the delay before small replies only where the protocol is named.
    listener = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP
    )
    try:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1" if host == "localhost" else host, port))
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"Cannot listen on {host}:{port}: {cause}. Check --host and --port."
        ) from None
    return listener
