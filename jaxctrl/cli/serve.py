"""`jaxctrl serve`."""

import importlib.util
import os
import sys
from typing import Annotated

from typer import Option
from typer.models import OptionInfo

from jaxctrl.cli import runtime
from jaxctrl.cli.flags import LIMIT_FLAGS, OPTIONS, with_flags
from jaxctrl.errors import require
from jaxctrl.serving.guard import KEY_VARIABLE, Guard
from jaxctrl.serving.limits import Limits

_OF_THE_MODEL = {name: OPTIONS[name]._replace(section=None) for name in ("model", "dtype", "shards", "batch_size")}
_OF_THE_MODEL["model"] = _OF_THE_MODEL["model"]._replace(default="gpt2")
_SAMPLING = {
    name: OPTIONS[name]._replace(section=None, default="the model's own")
    for name in ("temperature", "top_k", "top_p", "min_p")
}


def _offer(flag: str, metavar: str, what: str) -> OptionInfo:
    return Option(flag, metavar=metavar, help=f"{what} that requests may name. It may be repeated.")


@with_flags(_OF_THE_MODEL | _SAMPLING | LIMIT_FLAGS)
def command(
    port: Annotated[int, Option(help="0 for any that is free.")] = 8000,
    host: Annotated[str, Option(help=f"Any but loopback needs a key in {KEY_VARIABLE}.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help="A name that clients reach it by.")] = None,
    controls: Annotated[list[str] | None, _offer("--control", "FILE", "A control from tune, as a model")] = None,
    topics: Annotated[list[str] | None, _offer("--topic", "FILE", "A list of words")] = None,
    guides: Annotated[list[str] | None, _offer("--guide", "FILE", "A guide")] = None,
    heads: Annotated[list[str] | None, _offer("--head", "NAME|FILE", "A head")] = None,
    vectors: Annotated[list[str] | None, _offer("--vector", "FILE", "A vector")] = None,
    scorer: Annotated[list[str] | None, _offer("--scorer", "MODEL", "A classifier")] = None,
    adapter: Annotated[list[str] | None, _offer("--adapter", "NAME|DIR", "An adapter")] = None,
    **options: object,
) -> None:
    """Serve a model by OpenAI's protocol, with a playground."""
    require(
        all(map(importlib.util.find_spec, ("fastapi", "prometheus_client", "uvicorn"))),
        "The server needs more packages. In the clone, run `pip install '.[serve]'`.",
    )
    from jaxctrl.serving import listening

    limits = Limits.of({name: options.pop(name) for name in LIMIT_FLAGS if name in options})
    guard = Guard(os.environ.get(KEY_VARIABLE, ""), allow_host or ())
    with listening.bound(host, port, guard) as listener:
        runtime.start(with_torch=bool(scorer or controls))
        import jax

        from jaxctrl.serving.app import Server
        from jaxctrl.serving.catalogue import Catalogue
        from jaxctrl.serving.planning import Models

        require(jax.process_count() == 1, "Each host serves by itself. Leave out the flags that join hosts.")
        offered = {"topics": topics, "guides": guides, "heads": heads, "vectors": vectors}
        offered |= {"scorer": scorer, "adapter": adapter}
        catalogue = Catalogue({option: sources or () for option, sources in offered.items()})
        server = Server(Models(options, controls or (), catalogue, limits), guard)
        print(f"The playground is at {listening.address_of(listener)}, and the protocol under /v1.", file=sys.stderr)
        listening.serve_until_stopped(server.app, listener, limits.max_shutdown)
