"""The warm start: what a later process need not make again, kept on disk.

It is off until `switch_on` is called. Where it is off, or an entry is missing or fails, callers get None or a fresh
result, and compile or convert as usual. This is the only code that uses JAX's private modules.
"""

from jaxctrl.runtime.warm_start.disk_cache import DiskCache
from jaxctrl.runtime.warm_start.jax_cache import switch_on
from jaxctrl.runtime.warm_start.models import TokenizerStandIn, model_of, tokenizer_of
from jaxctrl.runtime.warm_start.programs import StoredProgram

__all__ = ["DiskCache", "StoredProgram", "TokenizerStandIn", "model_of", "switch_on", "tokenizer_of"]
