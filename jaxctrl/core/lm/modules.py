"""Reading PyTorch's modules as our norms and maps."""

from typing import Any

import numpy as np

from jaxctrl.core.lm.checked_weights import CheckedWeights
from jaxctrl.core.lm.contract import Weights
from jaxctrl.core.lm.linear import Layout, Linear, Source
from jaxctrl.core.lm.transformer import Norm


class Modules(CheckedWeights):
    """Reads the modules of a PyTorch state dict."""

    def __init__(self, tensors: Weights, prefix: str, layout: Layout) -> None:
        super().__init__(tensors, prefix)
        self.prefix = prefix
        self.layout = layout

    def norm(self, name: str, width: int, biased: bool = False) -> Norm:
        """Reads a norm."""
        parts: Any = (
            self.read(f"{name}.{part}", (width,)).astype(np.float32) for part in ("weight", "bias")[: 1 + biased]
        )
        return Norm(*parts)

    def linear(self, module: str, inputs: int, biased: bool, order: Any = slice(None), **outputs: int) -> Linear:
        """Reads several maps of one input, and joins them into one. `order` rearranges its outputs."""

        def joined(part: str, *shape: int) -> np.ndarray:
            parts = [self.read(f"{module}{name}.{part}", (size, *shape)) for name, size in outputs.items()]
            return (np.concatenate(parts) if len(parts) > 1 else parts[0])[order]

        names = tuple(f"{self.prefix}{module}{name}" for name in outputs)
        moved = None if isinstance(order, slice) else order.astype(np.int32).tobytes()
        source = Source(names, tuple(outputs.values()), moved)
        return Linear.create(joined("weight", inputs), joined("bias") if biased else None, self.layout, source)
