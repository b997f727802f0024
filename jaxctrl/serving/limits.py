"""What a server takes, and how it says no."""

from jaxctrl.errors import JaxctrlError
from jaxctrl.settings import Checked, setting

MOST_OF_A_SETTING = {"top_k": 1024, "iterations": 10, "horizon": 2, "candidates": 32}
"""Past these, one request's step would hold up all the others."""

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 500: "server_error"}


class Limits(Checked):
    """The most that a server takes of each thing."""

    max_body: int = setting(2**20, "Bytes in a request.", ge=1)
    max_prompt: int = setting(4096, "Tokens in a prompt.", ge=1)
    max_length: int = setting(1024, "New tokens in a sample.", ge=1)
    max_samples: int = setting(64, "Samples in a request, over all its prompts.", ge=1)
    max_particles: int = setting(32, "Particles of a sample.", ge=1)
    max_requests: int = setting(64, "Requests that run or wait.", ge=1)
    max_variants: int = setting(16, "Kinds of compiled step that are in use at once.", ge=1)
    max_prefixes: int = setting(1024, "MiB for the beginnings of earlier prompts; 0 keeps none.", ge=0)
    max_shutdown: int = setting(30, "Seconds that open requests get after SIGTERM.", ge=1)


class RefusalError(JaxctrlError):
    """An error with its HTTP status. `param` is the field at fault."""

    def __init__(self, message: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.status = status
        self.code = code

    def body(self) -> dict[str, object]:
        """Returns it as the protocol's JSON."""
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def allow(condition: object, message: str, param: str | None = None, status: int = 400) -> None:
    """Refuses unless the condition holds, with the field and the status."""
    if not condition:
        raise RefusalError(message, param, status)
