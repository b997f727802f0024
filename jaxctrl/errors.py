"""The errors that jaxctrl raises on purpose."""

import contextlib
from collections.abc import Iterator


class JaxctrlError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy."""


class LackError(JaxctrlError, NotImplementedError):
    """A user's attribute or method lacks a part that the work needs."""


def require(condition: object, message: str) -> None:
    """Raises `JaxctrlError` with the message unless the condition holds."""
    if not condition:
        raise JaxctrlError(message)


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """Puts the subject, such as a prompt's number, before the message of any `JaxctrlError`."""
    try:
        yield
    except JaxctrlError as error:
        if not subject:
            raise
        raise type(error)(f"{subject}: {error}") from None
