"""Answers in the protocol's JSON. `nats`, `kl`, `choice_probs` and `jaxctrl` are our additions."""

import itertools
import time
import uuid
from collections.abc import Sequence
from typing import Any, cast

from jaxctrl.engine.samples import Token
from jaxctrl.io.templates import Template
from jaxctrl.serving.bodies import Ask
from jaxctrl.serving.choices import Delta

_LEAST_LOG_PROB = -9999.0
"""JSON has no infinity."""

_NAMES = {"completion": ("cmpl", "text_completion"), "chat": ("chatcmpl", "chat.completion"), "fill": ("fill", "fill")}

Json = dict[str, Any]


class Replies:
    """Writes the answers to one request."""

    def __init__(self, ask: Ask, model: str) -> None:
        self._ask = ask
        prefix, name = _NAMES[ask.kind]
        self._begun: set[int] = set()
        if ask.kind == "chat" and ask.streams:
            name += ".chunk"
        self._head = {"id": f"{prefix}-{uuid.uuid4().hex}", "object": name, "created": int(time.time()), "model": model}

    def of(self, deltas: Sequence[Delta], **more: object) -> Json:
        """Returns the whole answer, or one chunk of a stream."""
        return self._head | {"choices": list(map(self._choice, deltas))} | more

    def _choice(self, delta: Delta) -> Json:
        own = {"completion": self._completion, "chat": self._chat, "fill": self._fill}[self._ask.kind](delta)
        extras = {name: getattr(delta.sample, name, None) for name in ("kl", "choice_probs")}
        known = {name: value for name, value in extras.items() if value is not None}
        return {"index": delta.choice, **own, "finish_reason": delta.finish_reason, **known}

    def _completion(self, delta: Delta) -> Json:
        tokens = delta.tokens
        offsets = itertools.accumulate((len(token.text) for token in tokens), initial=delta.offset)
        log_probs = {
            "tokens": [token.text for token in tokens],
            "token_logprobs": [_finite(token.log_prob) for token in tokens],
            "top_logprobs": [None if token.log_prob is None else _by_text(token) for token in tokens],
            "text_offset": list(offsets)[:-1],
            "nats": [token.nats for token in tokens],
        }
        return {"text": delta.text, "logprobs": None if self._ask.alternatives is None else log_probs}

    def _chat(self, delta: Delta) -> Json:
        message = {"content": delta.text} | ({} if delta.choice in self._begun else {"role": "assistant"})
        self._begun.add(delta.choice)
        content = [
            _entry(token.text, token.log_prob)
            | {"top_logprobs": list(itertools.starmap(_entry, token.alternatives)), "nats": token.nats}
            for token in delta.tokens
        ]
        log_probs = None if self._ask.alternatives is None else {"content": content}
        return {"delta" if self._ask.streams else "message": message, "logprobs": log_probs}

    def _fill(self, delta: Delta) -> Json:
        assert delta.sample is not None
        template = Template.parse(str(self._ask.prompts[0]))
        fills = cast(list[str], delta.sample.fields["fills"])
        return {"text": template.written(fills), "fills": fills, "pieces": template.pieces}


def usage(read: int, written: int) -> Json:
    """Returns the protocol's count of tokens."""
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _entry(text: str, log_prob: float | None) -> Json:
    return {"token": text, "logprob": _finite(log_prob), "bytes": list(text.encode())}


def _by_text(token: Token) -> Json:
    """Returns a token's alternatives by text. Parts of characters all read alike, and the likeliest stands."""
    found: Json = {}
    for text, log_prob in (*token.alternatives, (token.text, token.log_prob)):
        found.setdefault(text, _finite(log_prob))
    return found


def _finite(log_prob: float | None) -> float | None:
    return log_prob if log_prob is None or log_prob > _LEAST_LOG_PROB else _LEAST_LOG_PROB
