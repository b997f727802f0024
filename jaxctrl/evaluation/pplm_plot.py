"""A picture of what PPLM did inside."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxctrl.core.decoding.inspection import Inspection
from jaxctrl.errors import require
from jaxctrl.io.atomic import require_new, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_pplm(
    inspection: Inspection, out: str | Path | None = None, *, row: int = 0, words: Sequence[str] | None = None
) -> "Figure":
    """Draws ΔH by layer and by position, the gradient's norms, and the two terms of the loss, for each new token.

    Args:
        inspection: From `inspect_pplm`.
        out: A PNG file to write, which must not exist yet.
        row: Which text to draw.
        words: The text of each new token, to label them. If there are fewer, only those tokens are drawn.
    """
    from matplotlib.figure import Figure

    rows, length, updates = inspection.divergences.shape
    require(0 <= row < rows, f"There is no row {row}. Give one from 0 to {rows - 1}.")
    require(updates, "That PPLM makes no updates, so there is nothing to draw. Give it at least one iteration.")
    require(words is None or 0 < len(words) <= length, f"Give from 1 to {length} words, one for each new token.")
    if out is not None:
        require_new(Path(out))
    shown = length if words is None else len(words)
    own = jax.tree.map(lambda leaf: np.asarray(leaf)[row, :shown], inspection)
    squares = np.square(own.key_changes) + np.square(own.value_changes)

    figure = Figure(figsize=(min(max(0.3 * shown, 7), 40), 9), layout="constrained")
    *maps, losses = figure.subplots(4, 1, sharex=True)
    panels = [
        ("Length of ΔH", "layer", np.sqrt(squares.sum(axis=2))),
        ("Length of ΔH", "position in the text", np.sqrt(squares.sum(axis=1))),
        ("Norm of the first update's gradient", "layer", own.gradient_norms[:, 0]),
    ]
    for axes, (title, label, values) in zip(maps, panels, strict=True):
        figure.colorbar(axes.imshow(values.T, origin="lower", aspect="auto", interpolation="none"))
        axes.set(title=title, ylabel=label)
        axes.locator_params(axis="y", integer=True)

    losses.plot(own.attribute_losses[:, 0], label="attribute, before the first update")
    losses.plot(own.attribute_losses[:, -1], label="attribute, before the last")
    losses.plot(own.divergences[:, -1], label="KL, before the last")
    losses.set(title="Terms of the loss", ylabel="nats", xlabel="new token")
    losses.legend(fontsize=8)
    if words is not None:
        labels = [repr(word)[1:-1].strip() for word in words]
        losses.set_xticks(range(shown), labels, rotation=90, parse_math=False)

    if out is not None:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=100)
        write_atomically(Path(out), buffer.getvalue())
    return figure
