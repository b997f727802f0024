"""The socket, and the process around a server."""

import logging
import signal
import socket
import sys

import uvicorn
from fastapi import FastAPI

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.serving.guard import KEY_VARIABLE, Guard, is_loopback

_SECONDS_A_THREAD_RUNS = 0.0005
"""At Python's 5 ms, a thread that traces would slow every step that runs beside it."""


def bound(host: str, port: int, guard: Guard) -> socket.socket:
    """Opens the socket, and refuses to face other machines without a key."""
    require(
        is_loopback(host) or guard.key,
        f"On {host}, other machines could use the model. Set {KEY_VARIABLE} to a secret that clients must send.",
    )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise JaxctrlError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --port or --host."
        ) from None


def address_of(listener: socket.socket) -> str:
    """Returns a socket's URL."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_of(app: FastAPI, seconds_to_finish: int) -> uvicorn.Server:
    """Wraps an application in a quiet server. Once told to stop, it drops the requests that take longer."""
    return uvicorn.Server(
        uvicorn.Config(
            app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=seconds_to_finish
        )
    )


def serve_until_stopped(app: FastAPI, listener: socket.socket, seconds_to_finish: int) -> None:
    """Serves until SIGTERM or Ctrl-C, and then returns once the open requests are answered, or their time is up."""
    sys.setswitchinterval(_SECONDS_A_THREAD_RUNS)
    for handler in logging.getLogger("jaxctrl").handlers:  # The library's warnings quote their requests.
        handler.addFilter(logging.Filter("jaxctrl.serving"))
    for stop in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises the signal again when it is done.
        signal.signal(stop, lambda *_: None)
    server_of(app, seconds_to_finish).run([listener])
