"""Several schemas that must all hold for one value."""

from typing import Any

from jaxctrl.errors import JaxctrlError
from jaxctrl.settings import Values

Parts = list[Values]

# Keywords of our own, for what those of the standard cannot say.
DECIMALS = "jaxctrl:decimals"
FRACTIONAL = "jaxctrl:fractional"
NOT_AMONG = "jaxctrl:notAmong"
NOT_PATTERN = "jaxctrl:notPattern"

_BEYOND_ANY_TEXT = 2**30


def every(keyword: str, parts: Parts) -> list[Any]:
    """Returns a keyword's value in each part that has it."""
    return [part[keyword] for part in parts if keyword in part]


def counts(noun: str, parts: Parts) -> tuple[int, int | None]:
    """Returns the least and the most of `Length`, `Items` or `Properties`."""
    most = min(every(f"max{noun}", parts), default=_BEYOND_ANY_TEXT)
    return int(max(every(f"min{noun}", parts), default=0)), int(most) if most < _BEYOND_ANY_TEXT else None


def unenforceable(what: str) -> JaxctrlError:
    """Returns the refusal of a keyword."""
    return JaxctrlError(f"The schema has {what}, which we cannot enforce. Leave that out, and check it afterwards.")
