"""The routes."""

import asyncio
import collections
import contextlib
import json
import logging
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import prometheus_client
from fastapi import Depends, FastAPI, Request, params
from fastapi.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from jaxctrl.engine.live import LiveScheduler
from jaxctrl.errors import JaxctrlError
from jaxctrl.requests.methods.table import METHODS
from jaxctrl.runtime.memo import Result
from jaxctrl.serving.bodies.chats import Chat
from jaxctrl.serving.bodies.common import Body, parse
from jaxctrl.serving.bodies.completions import Completion, Filling
from jaxctrl.serving.bodies.responses import Responding
from jaxctrl.serving.choices import Delta
from jaxctrl.serving.exchange import Exchange
from jaxctrl.serving.guard import Guard
from jaxctrl.serving.limits import RefusalError, allow
from jaxctrl.serving.metrics import Metrics
from jaxctrl.serving.planning import Models
from jaxctrl.serving.service import Service
from jaxctrl.serving.warm_up import usual_asks
from jaxctrl.settings import Values

logger = logging.getLogger(__name__)

_PLAYGROUND = Path(__file__).parent / "playground"
_PAGES = {"/": "index.html"} | {f"/{path.name}": path.name for path in _PLAYGROUND.iterdir()}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_BODIES: dict[str, type[Body]] = {
    "completions": Completion,
    "chat/completions": Chat,
    "responses": Responding,
    "fills": Filling,
}
_CLIENT_LEFT = 499
_SECONDS_FOR_A_BODY = 30


class _Events(StreamingResponse):
    """Server-sent events. `held` is let go however the stream ends, even if it never begins."""

    def __init__(self, events: AsyncIterator[str], held: contextlib.ExitStack) -> None:
        super().__init__(events, media_type="text/event-stream", headers={"Cache-Control": "no-store"})
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held, contextlib.suppress(ClientDisconnect, OSError, asyncio.CancelledError):
            await _unless_left(self.stream_response(send), receive)


class Server:
    """The routes over some models. `app` is the ASGI application. If it `warms_up`, `/health` waits for that."""

    def __init__(self, models: Models, guard: Guard, warms_up: bool = True) -> None:
        self._is_warm = not warms_up
        self._models = models
        self._limits = models.limits
        self._metrics = Metrics()
        self._open = 0
        self._pool = ThreadPoolExecutor(self._limits.max_requests)
        self._started = int(time.time())
        engine = LiveScheduler(
            models.base,
            most_batches=self._limits.max_variants,
            threads=self._limits.max_requests,
            prefix_bytes=self._limits.max_prefixes * 2**20,
        )
        self._service = Service(engine, self._metrics)

        def guarded(needs_key: bool) -> list[params.Depends]:
            async def check(request: Request) -> None:
                guard.check(request.headers, needs_key)

            return [Depends(check)]

        self.app = app = FastAPI(openapi_url=None, lifespan=self._lifespan)
        for kind in (JaxctrlError, HTTPException):
            app.add_exception_handler(kind, lambda _, error: self._refused(error))
        app.get("/health")(self._health)
        app.get("/metrics", dependencies=guarded(True))(self._measured)
        app.get("/v1/models", dependencies=guarded(True))(self._listed)
        app.get("/v1/models/{name:path}", dependencies=guarded(True))(self._described)
        for path, name in _PAGES.items():
            app.get(path, dependencies=guarded(False))(_page(name))
        for path in _BODIES:
            app.post(f"/v1/{path}", dependencies=guarded(True))(self._answer)

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        warming = asyncio.create_task(self._warm_up())
        yield
        warming.cancel()
        await asyncio.to_thread(self._service.close)

    async def _warm_up(self) -> None:
        asks = [] if self._is_warm else usual_asks(self._models.base.pretrained.is_chat_model)
        for ask in asks:
            exchange = Exchange(ask, self._models, self._service, Metrics())
            try:
                await exchange.begin(self._pool)
            except Exception as error:  # A small limit may refuse it.
                self._as_refusal(error)
            finally:
                exchange.end()
        self._is_warm = True

    async def _health(self) -> Response:
        if not self._service.is_alive:
            return JSONResponse({"status": "down"}, 503)
        return JSONResponse({"status": "ok"}) if self._is_warm else JSONResponse({"status": "warming up"}, 503)

    async def _measured(self) -> Response:
        text = prometheus_client.generate_latest(self._metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    def _listed(self) -> Response:
        models = self._models
        offers = models.catalogue.names() | {"labels": models.catalogue.labels(), "methods": list(METHODS)}
        ours = {"offers": offers, "is_chat": models.base.pretrained.is_chat_model, "limits": dict(self._limits)}
        return JSONResponse({"object": "list", "data": list(map(self._model, models.planners)), "jaxctrl": ours})

    def _described(self, name: str) -> Response:
        return JSONResponse(self._model(self._models.name(name)))

    def _model(self, name: str) -> Values:
        return {"id": name, "object": "model", "created": self._started, "owned_by": "jaxctrl"}

    async def _answer(self, request: Request) -> Response:
        with contextlib.ExitStack() as held:
            try:
                ask = parse(_BODIES[request.url.path.rpartition("/v1/")[2]], await self._body(request))
                allow(self._open < self._limits.max_requests, "The server is full. Try again shortly.", status=429)
                exchange = Exchange(ask, self._models, self._service, self._metrics)
                self._count(1)
                held.callback(self._count, -1)
                held.callback(exchange.end)
                await _unless_left(exchange.begin(self._pool), request.receive)
                if ask.streams:
                    response: Response = _Events(self._streamed(exchange), held.pop_all())
                else:
                    response = JSONResponse(await _unless_left(_whole(exchange), request.receive))
            except asyncio.CancelledError:  # The time for a shutdown is up.
                return self._refused(RefusalError("The server has stopped. Try another.", status=503))
            except ClientDisconnect:
                response = Response(status_code=_CLIENT_LEFT)
            except Exception as error:
                return self._refused(error)
        self._metrics.answers.labels(response.status_code).inc()
        return response

    async def _body(self, request: Request) -> bytes:
        data = bytearray()
        most = self._limits.max_body
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for chunk in request.stream():
                    data += chunk
                    allow(len(data) <= most, f"A body has at most {most:,} bytes. Send less.", status=413)
        except TimeoutError:
            raise RefusalError(f"The body did not arrive within {_SECONDS_FOR_A_BODY} s.", status=408) from None
        return bytes(data)

    async def _streamed(self, exchange: Exchange) -> AsyncIterator[str]:
        replies = exchange.replies
        try:
            remarks = exchange.remarks()
            async for deltas in exchange.deltas():
                if events := "".join(replies.events(deltas, remarks)):
                    yield events
            yield "".join(replies.last_events(exchange.usage()))
        except Exception as error:
            yield "".join(replies.error_events(self._as_refusal(error)))

    def _count(self, change: int) -> None:
        self._open += change
        self._metrics.requests.set(self._open)

    def _refused(self, error: Exception) -> Response:
        refusal = self._as_refusal(error)
        self._metrics.answers.labels(refusal.status).inc()
        headers = {"Retry-After": "1"} if refusal.status == 429 else {}
        return Response(json.dumps(refusal.body()), refusal.status, headers, "application/json")

    def _as_refusal(self, error: Exception) -> RefusalError:
        if isinstance(error, RefusalError):
            return error
        if isinstance(error, JaxctrlError):
            return RefusalError(self._models.catalogue.without_paths(str(error)))
        if isinstance(error, HTTPException):
            return RefusalError(f"{error.detail}. The routes are under /v1.", status=error.status_code)
        # Its message may quote a prompt.
        logger.error("%s in a request:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        return RefusalError("The server failed on this request. Its log says where.", status=500)


def _page(name: str) -> Callable[[], Response]:
    return lambda: FileResponse(_PLAYGROUND / name, headers=_PAGE_HEADERS)


async def _whole(exchange: Exchange) -> Values:
    by_choice = collections.defaultdict(list)
    async for deltas in exchange.deltas():
        for delta in deltas:
            by_choice[delta.choice].append(delta)
    choices = [Delta.joined(by_choice[index]) for index in sorted(by_choice)]
    return exchange.replies.whole(choices, exchange.usage(), exchange.remarks())


async def _unless_left(work: Awaitable[Result], receive: Receive) -> Result:
    """Awaits work, unless the client goes. Once the body has been read, that is the only message left."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(receive())
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
