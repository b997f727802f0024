"""Control against nats, with intervals and the information limit."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxctrl.evaluation.benchmarks.records import UNTUNED, Record
from jaxctrl.evaluation.benchmarks.rows import PLAIN
from jaxctrl.evaluation.metrics.frontiers import least_nats
from jaxctrl.io.atomic import write_atomically
from jaxctrl.settings import Values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^v<>PXh"
_TICKS = (0, 0.5, 1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200)


def plot_frontiers(record: Record, control_title: str, path: Path) -> None:
    """Draws a panel for each task that has frontiers."""
    from matplotlib.figure import Figure

    tasks = list(dict.fromkeys(row["task"] for row in record.at_equal_cost))
    figure = Figure(figsize=(9, 4.8 * len(tasks)), layout="constrained")
    for task, axes in zip(tasks, figure.subplots(len(tasks), squeeze=False)[:, 0], strict=True):
        _draw(axes, [row for row in record.points if row["task"] == task and row["nats"] is not None])
        axes.set(title=task.capitalize(), ylabel=f"{control_title}, %", xlabel="Nats from the unsteered model")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    write_atomically(path, buffer.getvalue())


def _draw(axes: "Axes", rows: list[Values]) -> None:
    plain, *steered = rows
    most = 1.15 * max(1, *(row["nats"] for row in rows))
    shares = np.linspace(plain["control"], 1, 100)
    limit = np.minimum([*(least_nats(share, plain["control"]) for share in shares), most], most)
    axes.plot(limit, 100 * np.append(shares, 1), ":", color="black", label="the limit")
    _points(axes, [plain], {"color": "black", "marker": "o", "label": PLAIN})
    tuned = list(dict.fromkeys(row["way"].removesuffix(UNTUNED) for row in steered))
    for way in dict.fromkeys(row["way"] for row in steered):
        own = sorted((row for row in steered if row["way"] == way), key=lambda row: row["nats"])
        place = tuned.index(way.removesuffix(UNTUNED))
        look = {"color": f"C{place}", "marker": _MARKERS[place % len(_MARKERS)], "label": way.replace("$", r"\$")}
        if way.endswith(UNTUNED):
            _points(axes, own, look | {"markerfacecolor": "white"})
            continue
        _points(axes, own, look)
        # A line between two points is their mixture, which is straight in nats and not on this axis.
        nats = [0, *(row["nats"] for row in own)]
        along = np.union1d(nats, np.linspace(0, nats[-1] ** 0.5, 100) ** 2)
        controls = [100 * row["control"] for row in (plain, *own)]
        axes.plot(along, np.interp(along, nats, controls), color=look["color"], lw=1)
    axes.set_xscale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
    axes.set_xticks(ticks := [tick for tick in _TICKS if tick <= most], [f"{tick:g}" for tick in ticks])
    axes.set_xlim(-0.01, most)
    axes.grid(alpha=0.25)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _points(axes: "Axes", rows: list[Values], look: Values) -> None:
    def with_errors(name: str, scale: float) -> tuple[np.ndarray, np.ndarray]:
        values = scale * np.array([[row[name], *(row["intervals"][name] or [row[name]] * 2)] for row in rows]).T
        return values[0], abs(values[1:] - values[0])

    x, x_errors = with_errors("nats", 1)
    y, y_errors = with_errors("control", 100)
    axes.errorbar(x, y, y_errors, x_errors, linestyle="none", elinewidth=0.6, markersize=5, **look)
