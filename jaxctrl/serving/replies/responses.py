"""The answers of `/v1/responses`: a list of items, which are a message and then the calls."""

import itertools
import time
import uuid
from collections.abc import Iterator, Sequence

from jaxctrl.serving.choices import Delta
from jaxctrl.serving.limits import RefusalError
from jaxctrl.serving.replies.contract import Usage, about, event
from jaxctrl.settings import Values


class ResponseReplies:
    """The `Replies` of that route. A whole answer is what its stream would end with."""

    def __init__(self, repeated: Values, model: str) -> None:
        self._items: list[Values] = []
        self._numbers = itertools.count()
        self._has_begun = False
        self._is_cut_off = False
        self._response: Values = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": self._items,
            "error": None,
            "incomplete_details": None,
            "store": False,
            **repeated,
        }

    def whole(self, choices: Sequence[Delta], usage: Usage, remarks: Values) -> Values:
        for _ in itertools.chain(self.events(choices, remarks), self.last_events(usage)):
            pass
        return self._response

    def events(self, deltas: Sequence[Delta], remarks: Values) -> Iterator[str]:
        if not self._has_begun:
            self._has_begun = True
            self._response |= remarks
            yield self._event("created", response=self._response)
            yield self._event("in_progress", response=self._response)
        for delta in deltas:
            yield from self._of_delta(delta)

    def last_events(self, usage: Usage) -> Iterator[str]:
        status = "incomplete" if self._is_cut_off else "completed"
        yield from self._closed_item(status)
        self._response["status"] = status
        self._response["incomplete_details"] = {"reason": "max_output_tokens"} if self._is_cut_off else None
        self._response["usage"] = {
            "input_tokens": usage.read,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.read + usage.written,
        }
        yield self._event(status, response=self._response)

    def error_events(self, refusal: RefusalError) -> Iterator[str]:
        error = {"code": "server_error" if refusal.status == 500 else "invalid_prompt", "message": str(refusal)}
        yield self._event("failed", response=self._response | {"status": "failed", "error": error})

    def _of_delta(self, delta: Delta) -> Iterator[str]:
        if not self._items and (delta.text or (delta.finish_reason and not delta.calls)):
            yield from self._opened_item(type="message", id=f"msg_{uuid.uuid4().hex}", role="assistant", content=[])
            part: Values = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            self._items[0]["content"].append(part)
            yield self._of_item("content_part.added", content_index=0, part=part)
        if delta.text:
            self._items[0]["content"][0]["text"] += delta.text
            yield self._of_item("output_text.delta", content_index=0, delta=delta.text, logprobs=[])
        for call in delta.calls:
            if call.name:
                yield from self._closed_item("completed")
                item_id = f"fc_{uuid.uuid4().hex}"
                yield from self._opened_item(
                    type="function_call", id=item_id, call_id=call.id, name=call.name, arguments=""
                )
            if call.arguments:
                self._items[-1]["arguments"] += call.arguments
                yield self._of_item("function_call_arguments.delta", delta=call.arguments)
        self._is_cut_off = delta.finish_reason == "length"
        self._response |= about(delta.sample)

    def _opened_item(self, **item: object) -> Iterator[str]:
        self._items.append(item | {"status": "in_progress"})
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=self._items[-1])

    def _closed_item(self, status: str) -> Iterator[str]:
        if not self._items:
            return
        item = self._items[-1]
        item["status"] = status
        if item["type"] == "message":
            (part,) = item["content"]
            yield self._of_item("output_text.done", content_index=0, text=part["text"], logprobs=[])
            yield self._of_item("content_part.done", content_index=0, part=part)
        else:
            yield self._of_item("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        yield self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _of_item(self, name: str, /, **fields: object) -> str:
        return self._event(name, item_id=self._items[-1]["id"], output_index=len(self._items) - 1, **fields)

    def _event(self, name: str, /, **fields: object) -> str:
        kind = f"response.{name}"
        return event({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)
