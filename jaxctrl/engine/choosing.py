"""Chooses among given texts. Each is scored whole, so nothing is decoded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from jaxctrl.constraints.matching import is_in_word
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.decoding.state import Prompts
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.engine.decoders import padded
from jaxctrl.engine.finishing import dist_of
from jaxctrl.engine.programs import ShardedModel
from jaxctrl.engine.samples import Sample
from jaxctrl.errors import require
from jaxctrl.models.reading import length_bucket
from jaxctrl.requests.request import Request
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program

_TOKENS_AT_ONCE = 256
_FEW_TEXTS = 32
"""Up to this many texts are padded to one width, since a program for another would take longer to compile."""

_WIDTHS = (2, 3, 4, 6)
_LEAST_ROWS = 8

LogProbs = Float[np.ndarray, "_tokens"]
TurnFn = Callable[[], AbstractContextManager[object]]
"""Is entered for each pass of the model. A server takes turns by it, and raises there if the client has left."""


@Program
def _read_prompt(model: LanguageModel, prompt: Prompts, *, mesh: Mesh) -> tuple[Float[Array, "vocab"], AnyCache]:
    """Returns the log-probabilities of the first new token, and the prompt's cache."""
    hidden, cache = model.read(prompt.tokens[:, : model.context], prompt.lengths)
    return devices.gather((jax.nn.log_softmax(model.logits(hidden[0, prompt.lengths - 1]))[0], cache), mesh)


@Program
def _read_texts(
    model: LanguageModel, cache: AnyCache, tokens: Int[Array, "rows width"], is_end: Bool[Array, "vocab"], *, mesh: Mesh
) -> tuple[Float[Array, "rows width"], Float[Array, "rows width"]]:
    """Returns, after each token, the log-probability of the row's next one and that of an end in its place."""
    hidden, _ = model.read_chunk(tokens, cache.grown(cache.capacity + tokens.shape[1]))
    log_probs = jax.nn.log_softmax(model.logits(hidden))
    of_next = jnp.take_along_axis(log_probs, jnp.roll(tokens, -1, axis=1)[..., None], axis=-1)[..., 0]
    return devices.gather((of_next, jax.nn.logsumexp(log_probs, axis=-1, where=is_end[None, None])), mesh)


class Choosing:
    """Answers a request that has `choices`.

    A choice's probability is that of its text and then a word's end: with a space or none, and with a capital.
    """

    def __init__(self, request: Request, samples: Iterable[int] = ()) -> None:
        self.request = request
        self._samples = list(samples)
        self._choices = request.spec.rules.choices
        prompt = request.prompt
        self._space = " " if prompt.is_open and prompt.text[-1:].strip() else ""

        self._choice_of = _spellings(self._choices, spaces=[""] if prompt.healed else ["", " "])
        pretrained = request.spec.pretrained
        self._tokens = {text: pretrained.continuation_tokens(prompt.healed + text) for text in self._choice_of}
        longest = max(map(len, self._tokens.values()))
        require(
            longest <= request.length,
            f"A choice takes {longest} new tokens, and the length allows {request.length}. Raise the length.",
        )

    def drop(self, sample_index: int) -> None:
        """Leaves a sample out."""
        self._samples = [index for index in self._samples if index != sample_index]

    def samples(self, model: ShardedModel, turn: TurnFn) -> list[Sample]:
        """Scores every choice, and draws each sample."""
        scored = self._scored(model, turn)
        log_weights = self._log_weights({text: log_probs.sum() for text, log_probs in scored.items()})
        return [self._sample(scored, log_weights, index) for index in self._samples]

    def _scored(self, sharded: ShardedModel, turn: TurnFn) -> dict[str, LogProbs]:
        """Returns each text's log-probabilities: of its tokens, and then of its end. It reads the prompt once."""
        model, mesh = sharded
        pretrained = self.request.spec.pretrained
        is_end = vocabulary_of(pretrained).is_boundary.copy()
        is_end[list(pretrained.end_tokens)] = True
        prompt = devices.replicate(padded(self.request.prompt.token_ids), mesh)
        with turn():
            after_prompt, cache = _read_prompt(model, prompt, mesh=mesh)
            first = np.asarray(after_prompt, np.float64)

        scored = {}
        for texts, tokens in self._batches():
            with turn():
                results = _read_texts(model, cache, *devices.replicate((tokens, is_end), mesh), mesh=mesh)
                of_next, of_end = (np.asarray(result, np.float64) for result in results)
            for row, text in enumerate(texts):
                ids = self._tokens[text]
                scored[text] = np.array([first[ids[0]], *of_next[row, : len(ids) - 1], of_end[row, len(ids) - 1]])
        return scored

    def _batches(self) -> Iterator[tuple[list[str], Int[np.ndarray, "rows width"]]]:
        """Yields the texts, the longest first, in batches of a few shapes."""
        left = sorted(self._tokens, key=lambda text: -len(self._tokens[text]))
        is_few = len(left) <= _FEW_TEXTS
        width = 0
        while left:
            longest = len(self._tokens[left[0]])
            if not (is_few and width):
                width = next((bucket for bucket in _WIDTHS if bucket >= longest), length_bucket(longest))
            rows = _LEAST_ROWS if is_few else max(_TOKENS_AT_ONCE // width, 1)
            tokens = np.zeros((rows, width), np.int32)
            for row, text in enumerate(left[:rows]):
                tokens[row, : len(self._tokens[text])] = self._tokens[text]
            yield left[:rows], tokens
            left = left[rows:]

    def _log_weights(self, totals: dict[str, float]) -> Float[np.ndarray, "choices"]:
        """Sums each choice's spellings. A choice such as New does not keep what belongs to New York."""
        terms: list[list[tuple[float, int]]] = [[] for _ in self._choices]
        for text, total in totals.items():
            terms[self._choice_of[text]].append((total, 1))
            if shorter := self._longest_choice_within(text):
                terms[self._choice_of[shorter]].append((total, -1))

        log_weights = []
        for of_choice in terms:
            logs, signs = zip(*of_choice, strict=True)
            log_weight, sign = scipy.special.logsumexp(logs, b=signs, return_sign=True)
            log_weights.append(-np.inf if sign <= 0 else log_weight)
        return np.array(log_weights)

    def _longest_choice_within(self, text: str) -> str | None:
        """Finds the longest other spelling whose tokens begin this one's, and end a word of it."""
        for end in reversed(range(1, len(text))):
            ids = self._tokens.get(text[:end])
            if ids and not is_in_word(text[end]) and self._tokens[text][: len(ids)] == ids:
                return text[:end]
        return None

    def _sample(self, scored: dict[str, LogProbs], log_weights: Float[np.ndarray, "choices"], index: int) -> Sample:
        request = self.request
        spec = request.spec
        noise = np.random.default_rng([spec.seed, request.index, index]).gumbel(size=len(log_weights))
        text = self._space + self._choices[np.argmax(log_weights + spec.sampling_temperature * noise)]
        probs = scipy.special.softmax(log_weights)
        failed = not np.isfinite(probs).all()
        tokens = [] if failed else self._tokens[text]
        return Sample(
            prompt=request.prompt.text,
            continuation=None if failed else text,
            token_ids=tokens,
            score=None,
            dist=None if failed else dist_of(request, text),
            prompt_index=request.index,
            sample_index=index,
            finish_reason="failed" if failed else "end_of_text",
            losses=np.zeros((len(tokens), 0), np.float32),
            log_probs=scored[text][: len(tokens)].astype(np.float32),
            fields=request.fields,
            origin=spec.record,
            shape=spec.rules.shape,
            choice_probs=None if failed else dict(zip(self._choices, probs.tolist(), strict=True)),
        )


def _spellings(choices: Sequence[str], spaces: Sequence[str]) -> dict[str, int]:
    """Maps each way to write a choice to its place. A capital does not count where that is another choice."""
    places: dict[str, int] = {}
    for place, choice in enumerate(choices):
        capitalised = choice[0].upper() + choice[1:]
        forms = [choice] if capitalised in choices else [choice, capitalised]
        places |= {space + form: place for form in forms for space in spaces}
    return places
