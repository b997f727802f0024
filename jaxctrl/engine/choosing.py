"""A choice among given texts. Each is scored whole, so nothing is decoded."""

import functools
from typing import Any

import jax
import numpy as np
import scipy
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.constraints.matching import is_in_word
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.decoding.state import Prompts
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.numerics import arange, round_up
from jaxctrl.engine.decoders import padded
from jaxctrl.engine.rows import Placed
from jaxctrl.engine.samples import Sample
from jaxctrl.errors import require
from jaxctrl.evaluation.metrics.diversity import mean_dist
from jaxctrl.requests.spec import Request
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program

_ROWS = 8
_WIDTH_BUCKET = 4


@Program
def _log_probs(
    model: LanguageModel,
    prompt: Prompts,
    tokens: Int[Array, "chunks rows width"],
    is_end: Bool[Array, "vocab"],
    *,
    mesh: Mesh,
) -> tuple[Float[Array, "chunks rows width"], Float[Array, "chunks rows width"]]:
    """Of each token, and of an end in its place. The prompt is read once."""
    rows, width = tokens.shape[1:]
    capacity = min(prompt.tokens.shape[1] + width, model.context)
    _, cache = model.read(prompt.tokens[:, :capacity], prompt.lengths - 1)
    start = jax.tree.map(lambda leaf: leaf.repeat(rows, axis=0), (cache, prompt.tokens[0, prompt.lengths - 1]))

    def read(carry: Any, token: Int[Array, "rows"]) -> tuple[Any, Any]:
        cache, previous = carry
        hidden, entry = model.step(model.embed(previous), cache)
        log_probs = jax.nn.log_softmax(model.logits(hidden))
        ending = jax.nn.logsumexp(log_probs, axis=-1, where=is_end[None])
        return (cache.append(entry), token), (log_probs[arange(rows), token], ending)

    scored = jax.lax.map(lambda chunk: jax.lax.scan(read, (start[0].grown(capacity), start[1]), chunk.T)[1], tokens)
    return devices.gather(jax.tree.map(lambda each: each.swapaxes(1, 2), scored), mesh)


class Choosing:
    """A choice's probability is that of its text and then a word's end: with a space or none, and with a capital."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._shape = request.config.rules.shape
        prompt = request.prompt
        self._choices: list[str] = self._shape.choices if self._shape else []
        self._space = " " * (prompt.is_open and bool(prompt.text[-1:].strip()))
        spaces = [""] if prompt.healed else [self._space, " " * (not self._space)]
        taken = set(self._choices)
        self._owners: dict[str, int] = {}
        for place, choice in enumerate(self._choices):
            capital = choice[0].upper() + choice[1:]
            forms = [choice, *[capital] * (capital not in taken)]
            self._owners |= {space + form: place for form in forms for space in spaces}
        spelling = request.config.pretrained.continuation_tokens
        self._tokens = {text: spelling(prompt.healed + text) for text in self._owners}
        self._longest = max(map(len, self._tokens.values()))
        require(
            self._longest <= request.length,
            f"A choice takes {self._longest} new tokens, and the length allows {request.length}. Raise the length.",
        )

    def samples(self, placed: Placed, indices: range) -> list[Sample]:
        scored = self._scored(placed)
        log_weights = self._log_weights({text: row.sum() for text, row in scored.items()})
        return list(map(functools.partial(self._sample, scored, log_weights), indices))

    def _scored(self, placed: Placed) -> dict[str, Float[np.ndarray, "_tokens"]]:
        """For each text, the log-probabilities of its tokens and then of its end."""
        pretrained = self.request.config.pretrained
        width = round_up(self._longest + 1, _WIDTH_BUCKET)
        tokens = np.zeros((round_up(len(self._tokens), _ROWS), width), np.int32)
        for row, ids in zip(tokens, self._tokens.values(), strict=False):
            row[: len(ids)] = ids
        is_end = vocabulary_of(pretrained).is_boundary.copy()
        is_end[list(pretrained.end_tokens)] = True
        arguments = padded(self.request.prompt.token_ids), tokens.reshape(-1, _ROWS, width), is_end
        results = _log_probs(placed.model, *devices.replicate(arguments, placed.mesh), mesh=placed.mesh)
        of_tokens, of_ends = (np.asarray(each, np.float64).reshape(-1, width) for each in results)
        return {
            text: np.append(of_tokens[row, : len(ids)], of_ends[row, len(ids)])
            for row, (text, ids) in enumerate(self._tokens.items())
        }

    def _log_weights(self, totals: dict[str, float]) -> Float[np.ndarray, "choices"]:
        """A choice such as New does not keep what belongs to New York."""
        terms: list[list[tuple[float, int]]] = [[] for _ in self._choices]
        for text, total in totals.items():
            terms[self._owners[text]].append((total, 1))
            if shorter := next(filter(functools.partial(self._begins, text), _beginnings(text)), None):
                terms[self._owners[shorter]].append((total, -1))
        summed = [
            scipy.special.logsumexp(logs, b=signs, return_sign=True)
            for logs, signs in (zip(*own, strict=True) for own in terms)
        ]
        return np.array([-np.inf if sign <= 0 else value for value, sign in summed])

    def _begins(self, text: str, beginning: str) -> bool:
        ids = self._tokens.get(beginning)
        return ids is not None and self._tokens[text][: len(ids)] == ids

    def _sample(self, scored: dict[str, np.ndarray], log_weights: np.ndarray, index: int) -> Sample:
        request = self.request
        settings = self.request.config.settings
        temperature = 0.0 if settings.sampling["greedy"] else settings.sampling["temperature"]
        noise = np.random.default_rng([settings.output["seed"], request.index, index]).gumbel(size=len(log_weights))
        text = self._space + self._choices[np.argmax(log_weights + temperature * noise)]
        probs = scipy.special.softmax(log_weights)
        failed = not np.isfinite(probs).all()
        tokens = [] if failed else self._tokens[text]
        return Sample(
            prompt=request.prompt.text,
            continuation=None if failed else text,
            token_ids=tokens,
            score=None,
            dist=None if failed else mean_dist(request.prompt.text * (not settings.prompting["chat"]) + text),
            prompt_index=request.index,
            sample_index=index,
            finish_reason="failed" if failed else "end_of_text",
            losses=np.zeros((len(tokens), 0), np.float32),
            log_probs=scored[text][: len(tokens)].astype(np.float32),
            fields=request.fields,
            origin=request.config.origin,
            shape=self._shape,
            choice_probs=None if failed else dict(zip(self._choices, probs.tolist(), strict=True)),
        )


def _beginnings(text: str) -> list[str]:
    """Those that a word's end follows, the longest first."""
    return [text[:end] for end in reversed(range(1, len(text))) if not is_in_word(text[end])]
