"""One request's way from its body to its last piece."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import Executor

from jaxctrl.engine.samples import Piece
from jaxctrl.engine.waiting import Waiting
from jaxctrl.requests.request import Request
from jaxctrl.serving import replies
from jaxctrl.serving.bodies import Ask
from jaxctrl.serving.choices import Choice, Delta
from jaxctrl.serving.limits import allow
from jaxctrl.serving.metrics import Metrics
from jaxctrl.serving.planning import Models
from jaxctrl.serving.recipes import recipes
from jaxctrl.serving.service import Job, Service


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
        self.replies = replies.Replies(ask, models.name(ask))

    async def begin(self, pool: Executor) -> None:
        """Returns once there is something to send, so that an error until then still gets its status."""
        prepared, chosen, self._first = await asyncio.get_running_loop().run_in_executor(pool, self._prepare)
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
        if self._job:
            self._service.end(self._job)
            usage = self.usage()
            self._job = None
            self._metrics.tokens.labels("prompt").inc(usage["prompt_tokens"])
            self._metrics.tokens.labels("completion").inc(usage["completion_tokens"])

    def usage(self) -> dict[str, int]:
        """Returns the tokens that were read and written."""
        read = sum(len(request.prompt.token_ids) for request in self._requests)
        return replies.usage(read, sum(choice.written for choice in self._choices))

    def remarks(self) -> replies.Json:
        """Returns our own fields of the answer, or of a stream's first chunk."""
        unused = [word for use in self._requests[0].spec.uses for word in use.target.unused_words]
        return ({"unused_words": unused} if unused else {}) | (self._explanation() if self.ask.explains else {})

    def _explanation(self) -> replies.Json:
        models = self._models
        name = self._models.name(self.ask)
        source = {"model": name} if models.planners[name] is models.base else {"control": f"{name}.json"}
        length = {} if self.ask.kind == "fill" else {"length": self._requests[0].length}
        options = (
            source | models.options(self.ask) | length | ({"stop": list(self.ask.stops)} if self.ask.stops else {})
        )
        return {"jaxctrl": recipes(self.ask, options)}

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
            tokens = engine.echo(request) if ask.echoes and ask.alternatives is not None else []
            for index in range(len(self._choices), len(self._choices) + request.spec.samples):
                self._choices.append(Choice(index, ask.stops, len(text)))
                if ask.echoes:
                    echoes.append(Delta(index, text, tokens, 0, None if ask.writes else "length"))
        writing = self._requests if ask.writes else []
        if self._requests[0].spec.rules.choices:
            return [], [piece for request in writing for piece in engine.choose(request)], echoes
        return list(map(engine.prepare, writing)), [], echoes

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
        return [delta for delta in deltas if delta.text or delta.tokens or delta.finish_reason]
