"""What a route's answers are made by."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from jaxctrl.engine.samples import Sample
from jaxctrl.serving.choices import Delta
from jaxctrl.serving.limits import RefusalError
from jaxctrl.settings import Values


class Usage(NamedTuple):
    """The tokens of the prompts, those of them that were known already, and those that were written."""

    read: int
    cached: int
    written: int


class Replies(Protocol):
    """Writes the answer to one request. `remarks` are our own fields."""

    def whole(self, choices: Sequence[Delta], usage: Usage, remarks: Values) -> Values:
        """Returns the answer to a request that does not stream."""

    def events(self, deltas: Sequence[Delta], remarks: Values) -> Iterator[str]:
        """Yields the events of one step. The first of a stream has the remarks."""

    def last_events(self, usage: Usage) -> Iterator[str]:
        """Yields what ends a stream."""

    def error_events(self, refusal: RefusalError) -> Iterator[str]:
        """Yields what ends a stream that has failed."""


def event(fields: Values, name: str = "") -> str:
    """Returns a server-sent event."""
    named = f"event: {name}\n" if name else ""
    return f"{named}data: {json.dumps(fields)}\n\n"


def about(sample: Sample | None) -> Values:
    """Returns our own fields of a finished choice. `cut_short` says that its shape was closed to fit the length."""
    if sample is None:
        return {}
    is_cut_short = (
        sample.shape and not sample.shape.choices and len(sample.token_ids) >= sample.origin["settings"]["length"]
    )
    fields = {"kl": sample.kl, "choice_probs": sample.choice_probs, "cut_short": True if is_cut_short else None}
    return {name: value for name, value in fields.items() if value is not None}
