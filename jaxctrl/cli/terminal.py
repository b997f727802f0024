"""What the commands show. Results go to stdout, all else to stderr, and text is never read as markup."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from jaxctrl.io.text import harmless
from jaxctrl.targets.words.lists import entry_pattern

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_PREVIEW_CHARACTERS = 600
_SECONDS_BETWEEN_LINES = 30


def highlighted(prompt: str, continuation: str, words: Iterable[str], style: str = "bold green") -> Text:
    """Returns a dim prompt and its continuation, with these words marked."""
    tail = Text(harmless(continuation))
    tail.highlight_regex(entry_pattern(words), style)
    return Text.assemble((harmless(prompt), "dim"), tail)


def show(text: Text | str, force_colour: bool = False) -> None:
    """Prints text to stdout."""
    console = Console(force_terminal=force_colour or None)
    console.print(Text(harmless(text)) if isinstance(text, str) else text, soft_wrap=True)
    sys.stdout.flush()


@contextlib.contextmanager
def growing(prompt: str, words: Sequence[str]) -> Iterator[Callable[[str], None]]:
    """Yields `extend(text)`, which prints more of a continuation. What may yet become one of the words waits."""
    console = Console()
    written = ""
    printed = 0
    beginnings = {word[:end] for word in words for end in range(1, len(word) + 1)}
    longest = max(map(len, words), default=0)

    def show_up_to(end: int) -> None:
        nonlocal printed
        text = highlighted(prompt, written, words)
        settled = len(harmless(prompt + written[:end]))
        console.print(text[printed:settled], end="", soft_wrap=True)
        printed = max(printed, settled)

    def extend(text: str) -> None:
        nonlocal written
        written += text
        starts = range(max(len(written) - longest, 0), len(written))
        show_up_to(next((start for start in starts if written[start:] in beginnings), len(written)))

    try:
        yield extend
    finally:
        show_up_to(len(written))
        console.print()


def show_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Prints rows under their keys, in aligned columns that no width of terminal cuts."""
    lines = [list(rows[0]), *([harmless(cell(value)) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def cell(value: object) -> str:
    """Returns a value as a table shows it."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {cell(each)}" for name, each in value.items()) or "-"
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def estimate(value: float | None, interval: Sequence[float] | None) -> str | float | None:
    """Returns a value with its interval, if it has one."""
    return f"{value:.3g} [{interval[0]:.3g}, {interval[1]:.3g}]" if interval else value


def show_error(message: str) -> None:
    """Prints an error to stderr."""
    print(f"jaxctrl: error: {harmless(message)}", file=sys.stderr)


class LogHandler(logging.Handler):
    """Looks up stderr for each record, since a live display redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "jaxctrl: warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + harmless(record.getMessage()), file=sys.stderr)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, float, float, str], None]]:
    """Yields `report(label, done, total, preview)`: a live bar on a terminal, else a line now and then."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=console, speed_estimate_period=120)
    task = bar.add_task("Compiling", total=None)
    live = Live(bar, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    last_line = time.monotonic()

    def report(label: str, done: float, total: float, preview: str) -> None:
        nonlocal last_line
        if label != bar.tasks[0].description:
            bar.reset(task, total=total, completed=int(done), description=label)
        bar.update(task, completed=done)
        if console.is_terminal:
            live.update(Group(Text(harmless(preview[-_PREVIEW_CHARACTERS:]), style="dim"), bar))
        elif time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            left = bar.tasks[0].time_remaining
            estimate = "" if left is None else f", about {left / 60:.1f} min left"
            print(f"{label}: {int(done)} of {int(total)}{estimate}", file=sys.stderr)

    with live if console.is_terminal else contextlib.nullcontext():
        yield report


@contextlib.contextmanager
def counter(label: str) -> Iterator[Callable[[float, float], None]]:
    """Like `progress`, for work of one kind that has no preview."""
    with progress() as report:
        yield lambda done, total: report(label, done, total, "")
