"""The answers of the routes that have `choices`: completions, chats and fills."""

import itertools
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import cast

from jaxctrl.engine.samples import Token
from jaxctrl.io.templates import Template
from jaxctrl.serving.ask import Ask
from jaxctrl.serving.choices import CallDelta, Delta
from jaxctrl.serving.limits import RefusalError
from jaxctrl.serving.replies.contract import Usage, about, event
from jaxctrl.settings import Values

_LEAST_LOG_PROB = -9999.0
"""JSON has no infinity."""

_NAMES = {"completion": ("cmpl", "text_completion"), "chat": ("chatcmpl", "chat.completion"), "fill": ("fill", "fill")}
_DONE = "data: [DONE]\n\n"


class ChoiceReplies:
    """The `Replies` of those routes. A token's `nats` and `losses` are our additions."""

    def __init__(self, ask: Ask, model: str) -> None:
        self._ask = ask
        prefix, name = _NAMES[ask.kind]
        self._begun: set[int] = set()
        if ask.kind == "chat" and ask.streams:
            name += ".chunk"
        self._head = {"id": f"{prefix}-{uuid.uuid4().hex}", "object": name, "created": int(time.time()), "model": model}

    def whole(self, choices: Sequence[Delta], usage: Usage, remarks: Values) -> Values:
        return self._head | {"choices": list(map(self._choice, choices)), "usage": _usage(usage)} | remarks

    def events(self, deltas: Sequence[Delta], remarks: Values) -> Iterator[str]:
        for delta in deltas:
            own = {} if self._begun else remarks
            yield event(self._head | {"choices": [self._choice(delta)]} | own)

    def last_events(self, usage: Usage) -> Iterator[str]:
        if self._ask.reports_usage:
            yield event(self.whole([], usage, {}))
        yield _DONE

    def error_events(self, refusal: RefusalError) -> Iterator[str]:
        yield event(refusal.body())
        yield _DONE

    def _choice(self, delta: Delta) -> Values:
        own = {"completion": self._completion, "chat": self._chat, "fill": self._fill}[self._ask.kind](delta)
        self._begun.add(delta.choice)
        return {"index": delta.choice, **own, "finish_reason": delta.finish_reason, **about(delta.sample)}

    def _completion(self, delta: Delta) -> Values:
        tokens = delta.tokens
        offsets = itertools.accumulate((len(token.text) for token in tokens), initial=delta.offset)
        log_probs = {
            "tokens": [_name(_bytes_of(token)) for token in tokens],
            "token_logprobs": [_finite(token.log_prob) for token in tokens],
            "top_logprobs": [None if token.log_prob is None else _by_name(token) for token in tokens],
            "text_offset": list(offsets)[:-1],
            "nats": [token.nats for token in tokens],
            "losses": [token.losses for token in tokens],
        }
        return {"text": delta.text, "logprobs": None if self._ask.alternatives is None else log_probs}

    def _chat(self, delta: Delta) -> Values:
        message: Values = {} if delta.choice in self._begun else {"role": "assistant"}
        message["content"] = delta.text if delta.text or not delta.calls else None
        if delta.calls:
            message["tool_calls"] = list(map(self._call, delta.calls))
        content = [
            _entry(_bytes_of(token), token.log_prob)
            | {"top_logprobs": list(itertools.starmap(_entry, token.alternatives))}
            | {"nats": token.nats, "losses": token.losses}
            for token in delta.tokens
        ]
        log_probs = None if self._ask.alternatives is None else {"content": content}
        return {"delta" if self._ask.streams else "message": message, "logprobs": log_probs}

    def _call(self, call: CallDelta) -> Values:
        fields: Values = {"index": call.place} if self._ask.streams else {}
        if not call.name:
            return fields | {"function": {"arguments": call.arguments}}
        return fields | {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }

    def _fill(self, delta: Delta) -> Values:
        assert delta.sample is not None
        template = Template.parse(str(self._ask.prompts[0]))
        fills = cast(list[str], delta.sample.fields["fills"])
        return {"text": template.written(fills), "fills": fills, "pieces": template.pieces}


def _usage(usage: Usage) -> Values:
    return {
        "prompt_tokens": usage.read,
        "completion_tokens": usage.written,
        "total_tokens": usage.read + usage.written,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    }


def _bytes_of(token: Token) -> bytes:
    """The text of a token also has what stands for any broken character before it."""
    return token.part or token.text.lstrip("\N{REPLACEMENT CHARACTER}").encode()


def _name(spelling: bytes) -> str:
    """Names a part of a character by its bytes, as OpenAI does."""
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def _entry(spelling: bytes, log_prob: float | None) -> Values:
    return {"token": _name(spelling), "logprob": _finite(log_prob), "bytes": list(spelling)}


def _by_name(token: Token) -> Values:
    """Returns a token's alternatives, and the token itself if it is none of them."""
    found: Values = {}
    for spelling, log_prob in (*token.alternatives, (_bytes_of(token), token.log_prob)):
        found.setdefault(_name(spelling), _finite(log_prob))
    return found


def _finite(log_prob: float | None) -> float | None:
    return log_prob if log_prob is None or log_prob > _LEAST_LOG_PROB else _LEAST_LOG_PROB
