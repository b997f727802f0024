"""What the machine can do, as measured."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_MATRICES = 85
_SHAPE = (4096, 1024)


def timings(run: Callable[[], Any], repeats: int) -> list[float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds


class Sweep:
    """The unit that carries times between CPUs: a NumPy float32 matrix-vector pass over 1.43 GB."""

    def __init__(self) -> None:
        matrix = np.random.default_rng(0).standard_normal(_SHAPE, np.float32)
        self._matrices = [matrix.copy() for _ in range(_MATRICES)]
        self._vector = matrix[0].copy()

    def seconds(self) -> float:
        return statistics.median(timings(lambda: [matrix @ self._vector for matrix in self._matrices], 15))


def limits() -> dict[str, Any]:
    """The best rates that XLA reaches on one device: reading memory, and large products."""
    import jax
    import jax.numpy as jnp

    device = jax.local_devices()[0]

    def best(function: Callable[..., Any], *arguments: Any) -> float:
        compiled = jax.jit(function)
        return min(timings(lambda: jax.block_until_ready(compiled(*arguments)), 8))

    tall = jax.random.normal(jax.random.key(0), (_MATRICES * _SHAPE[0], _SHAPE[1]))
    side = 2048 if device.platform == "cpu" else 8192
    square = jax.random.normal(jax.random.key(1), (side, side))
    rates = {
        f"{dtype}_flops": 2
        * side**3
        / best(lambda x: jnp.matmul(x, x, precision="highest", preferred_element_type="float32"), square.astype(dtype))
        for dtype in ("float32", "bfloat16")
    }
    described = {
        "platform": device.platform,
        "device": device.device_kind,
        "devices": jax.device_count(),
        "jax": jax.__version__,
    }
    return described | rates | {"bytes_per_second": tall.nbytes / best(jnp.matmul, tall, tall[0])}
