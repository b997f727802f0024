"""The one check before stored work goes on: what it was begun with against what it would be now, field by field."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from jaxctrl.errors import require
from jaxctrl.io.digests import Digest

_MOST_SHOWN = 3


class Contents(NamedTuple):
    """A field that is a hash. `meaning` says what is different if it differs, as in "other texts"."""

    digest: str
    meaning: str


class Difference(NamedTuple):
    """One field that differs, and how to say so. The `name` of one in a table is `TABLE.FIELD`."""

    name: str
    stored: object
    today: object
    text: str


def differences(stored: Mapping[str, object], today: Mapping[str, object], prefix: str = "") -> Iterator[Difference]:
    """Yields every field that either record has, and that is not the same in the other.

    Both are of today's format. A stored hash may be shorter than today's, and one of None tells nothing.
    """
    for name in dict.fromkeys([*today, *stored]):
        old = stored.get(name)
        new = today.get(name)
        if isinstance(new, Contents):
            if old is not None and not Digest(new.digest).matches(old):
                yield Difference(prefix + name, old, new.digest, new.meaning)
        elif isinstance(old, Mapping) and isinstance(new, Mapping) and not prefix and old.keys() == new.keys():
            yield from differences(old, new, f"{name}.")
        elif _as_json(old) != _as_json(new):
            yield Difference(prefix + name, old, new, f"{prefix}{name} = {old!r:.200}, not {new!r:.200}")


def require_same(found: Iterable[Difference], subject: str, remedy: str) -> None:
    """Refuses to go on if there is any difference, and names the first few after `subject`."""
    shown = dict.fromkeys(difference.text for difference in itertools.islice(found, _MOST_SHOWN))
    require(not shown, f"{subject} {'; '.join(shown)}. {remedy}")


def _as_json(value: object) -> object:
    return json.loads(json.dumps(value, default=str))
