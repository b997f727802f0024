"""One request's way from its body to its last piece."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError, Executor

from jaxctrl.engine.samples import Piece
from jaxctrl.engine.waiting import Waiting
from jaxctrl.requests.request import Request
from jaxctrl.serving.ask import Ask
from jaxctrl.serving.choices import CallingChoice, Choice, Delta
from jaxctrl.serving.limits import allow
from jaxctrl.serving.metrics import Metrics
from jaxctrl.serving.planning import Models
from jaxctrl.serving.recipes import recipes
from jaxctrl.serving.replies.choices import ChoiceReplies
from jaxctrl.serving.replies.contract import Replies, Usage
from jaxctrl.serving.replies.responses import ResponseReplies
from jaxctrl.serving.service import Job, Service
from jaxctrl.settings import Values


class Exchange:
    """Turns what is asked into a job for the engine, and its pieces into deltas."""

    def __init__(self, ask: Ask, models: Models, service: Service, metrics: Metrics) -> None:
        self.ask = ask
        self._models = models
        self._service = service
        self._metrics = metrics
        self._requests: list[Request] = []
        self._choices: list[Choice] = []
        self._began = time.perf_counter()
        self._first: list[Delta] = []
        self._job: Job | None = None
        self._prepared: list[Waiting] = []
        self._is_dropped = threading.Event()
        name = models.name(ask.model)
        self.replies: Replies = ResponseReplies(ask.repeated, name) if ask.repeated else ChoiceReplies(ask, name)

    async def begin(self, pool: Executor) -> None:
        """Returns once there is something to send, so that an error until then still gets its status."""
        prepared, chosen, self._first = await asyncio.get_running_loop().run_in_executor(pool, self._prepare)
        self._prepared = prepared
        self._job = Job(prepared)
        self._service.start(self._job)
        if self.ask.writes:
            self._first += self._deltas(chosen) if chosen else await self._next()
        self._metrics.first_piece.observe(time.perf_counter() - self._began)

    async def deltas(self) -> AsyncIterator[list[Delta]]:
        """Yields the deltas of each step, until every choice is over."""
        yield self._first
        while self.ask.writes and not all(choice.is_over for choice in self._choices):
            yield await self._next()

    def end(self) -> None:
        """Frees whatever the request still holds, and counts its tokens."""
        self._is_dropped.set()
        if self._job:
            self._service.end(self._job)
            usage = self.usage()
            self._job = None
            self._metrics.tokens.labels("prompt").inc(usage.read)
            self._metrics.tokens.labels("cached").inc(usage.cached)
            self._metrics.tokens.labels("completion").inc(usage.written)

    def usage(self) -> Usage:
        """Returns the tokens that were read and written."""
        read = sum(len(request.prompt.token_ids) for request in self._requests)
        cached = sum(waiting.cached_tokens for waiting in self._prepared)
        return Usage(read, cached, sum(choice.written for choice in self._choices))

    def remarks(self) -> Values:
        """Returns our own fields of the answer, or of a stream's first chunk."""
        unused = [word for use in self._requests[0].spec.uses for word in use.target.unused_words]
        return ({"unused_words": unused} if unused else {}) | (self._explanation() if self.ask.explains else {})

    def _explanation(self) -> Values:
        models = self._models
        name = self._models.name(self.ask.model)
        source = {"model": name} if models.planners[name] is models.base else {"control": f"{name}.json"}
        length = {} if self.ask.kind == "fill" else {"length": self._requests[0].length}
        options = (
            source | models.options(self.ask) | length | ({"stop": list(self.ask.stops)} if self.ask.stops else {})
        )
        spec = self._requests[0].spec
        return {"jaxctrl": recipes(self.ask, options) | {"method": spec.method, "budget": spec.budget}}

    def _prepare(self) -> tuple[list[Waiting], list[Piece], list[Delta]]:
        """Returns what needs a slot, the answers that need none, and the echoes."""
        ask = self.ask
        engine = self._service.engine
        is_written_out = ask.kind != "completion" or isinstance(ask.prompts[0], str)
        allow(is_written_out or not ask.explains, "explain needs a prompt as text.", "explain")
        self._requests = self._models.requests(ask)
        echoes: list[Delta] = []
        for request in self._requests:
            text = request.prompt.text if ask.echoes else ""
            tokens = engine.echo(request, self._is_dropped) if ask.echoes and ask.alternatives is not None else []
            for index in range(len(self._choices), len(self._choices) + request.spec.samples):
                self._choices.append(self._choice(request, index, len(text)))
                if ask.echoes:
                    echoes.append(Delta(index, text, tokens, 0, None if ask.writes else "length"))
        writing = self._requests if ask.writes else []
        if self._requests[0].spec.rules.choices:
            return [], [piece for request in writing for piece in engine.choose(request, self._is_dropped)], echoes
        return list(map(self._prepared_unless_dropped, writing)), [], echoes

    def _choice(self, request: Request, index: int, offset: int) -> Choice:
        if toolkit := request.spec.rules.toolkit:
            return CallingChoice(index, self.ask.stops, toolkit.format)
        return Choice(index, self.ask.stops, offset)

    def _prepared_unless_dropped(self, request: Request) -> Waiting:
        if self._is_dropped.is_set():
            raise CancelledError
        return self._service.engine.prepare(request)

    async def _next(self) -> list[Delta]:
        assert self._job is not None
        if isinstance(event := await self._job.events.get(), BaseException):
            raise event
        return self._deltas(event)

    def _deltas(self, pieces: list[Piece]) -> list[Delta]:
        deltas = []
        for piece in pieces:
            choice = self._choices[piece.prompt_index * self._requests[0].spec.samples + piece.sample_index]
            if not choice.is_over:
                deltas.append(choice.add(piece))
                if choice.is_over and piece.sample is None:
                    self._service.stop_sample(piece)
        return [delta for delta in deltas if not delta.is_empty]
