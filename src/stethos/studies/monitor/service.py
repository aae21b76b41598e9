"""The HTTP interface to a monitor."""

from collections.abc import Awaitable, Callable
from hmac import compare_digest
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from stethos.errors import InputError
from stethos.reports.blocks import one_line
from stethos.studies.monitor.batching import Batcher, FullError
from stethos.studies.monitor.fitted import Monitor, drift
from stethos.studies.monitor.serving import Tally, is_loopback
from stethos.studies.monitor.traces import Scored

_OPEN = {"/health", "/docs", "/openapi.json"}
_REFUSALS = {
    401: "The bearer token is missing or wrong.",
    413: "The request is too large.",
    422: "An input cannot be scored.",
    503: "The queue is full. Try again shortly.",
}


class Inputs(BaseModel):
    inputs: Annotated[
        list[str | list[Any] | dict[str, Any]],
        Field(
            min_length=1,
            description="Each is a text, a list of chat messages, or a row with the columns that "
            "the monitor's prompt takes.",
            examples=[["The city of Lyon is in France."]],
        ),
    ]


class Rows(BaseModel):
    rows: list[Scored]


class Health(BaseModel):
    status: str
    waiting: Annotated[int, Field(description="Inputs that are not yet answered.")]
    drifted: Annotated[bool, Field(description="Recent inputs are unlike those of the fit.")]


class Refusal(BaseModel):
    detail: str


def application(
    monitor: Monitor, tally: Tally, token: str | None, max_bytes: int, max_queue: int
) -> FastAPI:
    app = FastAPI(title="stethos monitor", redoc_url=None)
    batcher = Batcher(monitor, max_queue)

    @app.get("/health")
    async def health() -> Health:
        """It answers while the model is busy."""
        drifted = bool(batcher.recent and drift(batcher.recent)[1])
        return Health(status="ok", waiting=batcher.waiting, drifted=drifted)

    @app.post(
        "/score",
        responses={code: {"model": Refusal, "description": why} for code, why in _REFUSALS.items()},
        # Only for the description: the guard has checked the token before the body is read.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    async def score(body: Inputs) -> Rows:
        """A row for each input, in their order."""
        if len(body.inputs) > max_queue:
            raise HTTPException(413, f"A request may have {max_queue:,} inputs at most.")
        try:
            return Rows(rows=await batcher.score(body.inputs))
        except FullError:
            raise HTTPException(503, _REFUSALS[503], {"Retry-After": "1"}) from None
        except InputError as error:
            raise HTTPException(422, one_line(str(error))) from None

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's own answer would repeat the whole input."""
        return _refusal(422, 'Send application/json such as {"inputs": ["a text"]}.')

    app.add_middleware(_Guard, tally=tally, token=token, max_bytes=max_bytes)
    return app


def _refusal(status: int, detail: str) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": detail}, status, headers)


class _Guard:
    """Turns a request away before its body is held in memory."""

    def __init__(
        self, app: Callable[..., Awaitable[None]], tally: Tally, token: str | None, max_bytes: int
    ) -> None:
        self.app, self.tally, self.token, self.max_bytes = app, tally, token, max_bytes

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received = 0

        async def limited() -> Any:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > self.max_bytes:
                raise HTTPException(413, f"A request may have {self.max_bytes:,} bytes at most.")
            return message

        async def counted(message: Any) -> None:
            if "status" in message and scope["path"] == "/score":
                self.tally.answered += message["status"] == 200
                self.tally.refused += message["status"] != 200
            await send(message)

        return await (self._refusal(Request(scope)) or self.app)(scope, limited, counted)

    def _refusal(self, request: Request) -> JSONResponse | None:
        if self.token is None:
            # A web page can point a name of its own at loopback, but cannot hide that name.
            host = request.headers.get("host", "")
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            local = is_loopback(name.lower())
            return None if local else _refusal(403, "Without a token, the host must be localhost.")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        known = compare_digest(given.strip().encode("latin-1"), self.token.encode())
        if request.scope["path"] in _OPEN or (known and scheme.lower() == "bearer"):
            return None
        return _refusal(401, _REFUSALS[401])
