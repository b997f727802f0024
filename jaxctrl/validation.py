"""Checks on the fields of a settings dataclass."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError, require

LARGEST_INT = 2**31 - 1


class Range(NamedTuple):
    """Both ends are allowed, unless `above` leaves out the lower one."""

    low: float
    high: float = math.inf
    whole: bool = False
    above: bool = False

    def check(self, name: str, value: Any) -> None:
        high = min(self.high, LARGEST_INT) if self.whole else self.high
        valid = (
            isinstance(value, numbers.Integral if self.whole else numbers.Real)
            and not isinstance(value, bool)
            and self.low <= value <= high  # type: ignore[operator]
            and value != math.inf
            and not (self.above and value == self.low)
        )
        bounds = f"above {self.low}" if self.above else f"at least {self.low}"
        bounds += "" if high == math.inf else f" and at most {high}"
        require(valid, f"{name} must be a {'whole ' * self.whole}number, {bounds}, not {value!r}.")


def number(default: Any, low: float, high: float = math.inf, *, above: bool = False) -> Any:
    return dataclasses.field(default=default, metadata={"allowed": Range(low, high, above=above)})


def whole(default: Any, low: int, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"allowed": Range(low, high, whole=True)})


def choice(default: Any, *others: Any) -> Any:
    return dataclasses.field(default=default, metadata={"allowed": (default, *others)})


def check_fields(settings: Any) -> None:
    """Checks the fields made by `number`, `whole` and `choice`. None passes where it is the default."""
    for field in dataclasses.fields(settings):
        value, allowed = getattr(settings, field.name), field.metadata.get("allowed")
        if allowed is None or (value is None and field.default is None):
            continue
        if isinstance(allowed, Range):
            allowed.check(field.name, value)
            # So that 1, 1.0 and NumPy's numbers compile, compare and serialise alike.
            object.__setattr__(settings, field.name, int(value) if allowed.whole else float(value))
        else:
            require(value in allowed, f"{field.name} must be one of {', '.join(map(str, allowed))}, not {value!r}.")


def check_names(given: Iterable[str], settings_type: Any) -> None:
    known = [field.name for field in dataclasses.fields(settings_type)]
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Settings: {', '.join(known)}."
            raise JaxctrlError(f"There is no setting {name!r}. {hint}")
