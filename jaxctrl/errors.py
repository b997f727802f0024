"""The errors that jaxctrl raises on purpose."""


class JaxctrlError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy."""


class LackError(JaxctrlError, NotImplementedError):
    """A user's attribute or method lacks a part that the work needs."""


def require(condition: object, message: str) -> None:
    """Raises `JaxctrlError` with the message unless the condition holds."""
    if not condition:
        raise JaxctrlError(message)
