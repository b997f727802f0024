"""The error that jaxctrl raises on purpose."""


class JaxctrlError(ValueError):
    """A fault that the user can mend. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    """Raises `JaxctrlError` with the message unless the condition holds."""
    if not condition:
        raise JaxctrlError(message)
