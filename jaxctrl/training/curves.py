"""A picture of a run's metrics."""

import io
import math
from pathlib import Path

from jaxctrl.io.atomic import write_atomically
from jaxctrl.settings import Values

_COLUMNS = 4


def plot_curves(records: list[Values], path: Path) -> None:
    """Draws one panel for each measure of each stage."""
    from matplotlib.figure import Figure

    curves: dict[str, list[tuple[int, float]]] = {}
    for record in records:
        for name, value in record.items():
            if isinstance(value, float):
                curves.setdefault(f"{record['stage']}: {name.replace('_', ' ')}", []).append((record["step"], value))
    rows = max(math.ceil(len(curves) / _COLUMNS), 1)
    figure = Figure(figsize=(3.2 * _COLUMNS, 2.2 * rows))
    figure.subplots_adjust(left=0.05, right=0.98, bottom=0.25 / rows, top=1 - 0.15 / rows, hspace=0.6, wspace=0.3)
    for panel, (title, points) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, panel)
        steps, values = zip(*points, strict=True)
        axes.plot(steps, values, marker=".")
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("step", fontsize=8)
        axes.tick_params(which="both", labelsize=8)
        if "perplexity" in title and max(values) > 10 * min(values):
            axes.set_yscale("log")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    write_atomically(path, buffer.getvalue())
