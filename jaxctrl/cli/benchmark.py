"""`jaxctrl benchmark`."""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.evaluate import show_measures
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.terminal import AsJson
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.settings import Values

_ONE_POINT = "--strength, --budget, --control, --theirs or --split"
_TABLES = (
    ("setting", "samples", "control", "nats", "least_nats", "cost"),
    ("perplexity", "mean_perplexity", "over_plain", "repetition"),
    ("follows", "planted_words"),
)


@with_flags(OPTIONS, without=("log_probs", "preset"))
def command(
    name: Annotated[
        str,
        Argument(metavar="sentiment|topics|toxicity|chat|ifeval", help="After DExperts, FUDGE, AxBench and IFEval."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Keeps the samples, so the same command resumes.")] = Path(
        "runs/benchmarks"
    ),
    data: Annotated[Path | None, Option(metavar="PATH", help="Its own files.", show_default="fetched")] = None,
    size: Annotated[str, Option(help="full, as published; or small, for two cores.")] = "full",
    prompts: Annotated[int | None, Option(help="Use only this many prompts of each task.")] = None,
    only: Annotated[str | None, Option(metavar="TEXT", help="Run only the tasks with this in their name.")] = None,
    rivals: Annotated[str | None, Option(metavar="A,B|all", help="Tune and run these too, such as pplm,ppo.")] = None,
    train: Annotated[Path | None, Option(metavar="FILE", help="Labelled text for the methods that learn.")] = None,
    split: Annotated[str | None, Option(help="Measure one setting, on tune or on report.")] = None,
    theirs: Annotated[Path | None, Option(metavar="FILE", help="Measure someone else's samples instead.")] = None,
    perplexity_model: Annotated[str | None, Option(help="A hub name or a folder.", show_default="its own")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Tune a way of steering, and plot its control against its cost beside its rivals.

    The protocol's model and sampling replace the defaults below. With --strength or --budget it measures one setting.
    --method also takes FILE.py:NAME, a Method of your own or a function that makes one for each task.
    ifeval compares a chat model that is only asked with one whose instructions are enforced.
    """
    if name == "ifeval":
        unfit: Values = {"only": only, "rivals": rivals, "train": train, "split": split, "theirs": theirs}
        unfit |= {"perplexity-model": perplexity_model, "size": size != "full"}
        for flag, value in unfit.items():
            require(not value, f"ifeval takes no --{flag}. Choose its prompts with --data and --prompts.")
        _ifeval(out, as_json, data=data, prompts=prompts, **options)
        return
    is_one_point = split or theirs or options.keys() & {"strength", "budget", "control"}
    require(not (is_one_point and rivals), f"--rivals are compared over a frontier. Leave out {_ONE_POINT}.")
    runtime.start(with_torch=True)
    if ".py:" in options.get("method", ""):
        options["method"] = _from_file(*options["method"].rsplit(":", 1))
    options |= {"data": data, "size": size, "prompts": prompts, "only": only, "train": train}
    options |= {"perplexity_model": perplexity_model}
    with terminal.progress() as report:
        options |= {"on_progress": lambda stage, done, total: report(stage, done, total, "")}
        if is_one_point:
            options |= {"split": split or "report", "theirs": theirs}
            points = jaxctrl.run_benchmark(name, out, **options)
            frontiers = None
        else:
            frontiers = jaxctrl.run_frontiers(name, out, rivals=rivals or (), **options)
            points = frontiers.points
    if as_json:
        show_measures([*points, *(frontiers.at_equal_cost if frontiers else [])], as_json)
    else:
        _show(points, frontiers.at_equal_cost if frontiers else [])
    if frontiers:
        print(f"The plot is {frontiers.plot}, and its data {frontiers.file}.", file=sys.stderr)


def _ifeval(out: Path, as_json: bool, **options: Any) -> None:
    runtime.start(with_torch=True)
    from jaxctrl.evaluation.benchmarks.ifeval import run_ifeval

    with terminal.progress() as report:
        rows = run_ifeval(out, on_progress=lambda stage, done, total: report(stage, done, total, ""), **options)
    if as_json:
        show_measures(rows, as_json)
        return
    notes = ("left_out", "unenforced")
    show_measures([{name: value for name, value in row.items() if name not in notes} for row in rows], as_json)
    enforced = rows[-1]
    terminal.show("The rules are read from the benchmark's own fields, which a model that is only asked never sees.")
    terminal.show(f"Instructions with no rule, or one that clashed: {terminal.cell(enforced.unenforced)}.")
    terminal.show(f"Prompts left out for their length: {', '.join(map(str, enforced.left_out)) or 'none'}.")


def _from_file(path: str, name: str) -> object:
    require(Path(path).is_file(), f"There is no file {path}. Write --method FILE.py:NAME.")
    spec = importlib.util.spec_from_file_location(f"own_{Path(path).stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(Path(path).parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # The user's code may raise anything.
        raise JaxctrlError(f"{path} fails with {error!r}. Run it with python to see where.") from None
    require(hasattr(module, name), f"{path} defines no {name}. Name a Method object in it, or a function.")
    return getattr(module, name)


def _show(points: Sequence[Values], at_equal_cost: Sequence[Values]) -> None:
    for task in dict.fromkeys(row["task"] for row in points):
        own = [row for row in points if row["task"] == task]
        terminal.show(task.capitalize())
        _show_points(own)
        for note in dict.fromkeys(note for row in own for note in row["differs"]):
            ways = dict.fromkeys(row["way"] for row in own if note in row["differs"])
            subject = "The table" if all(note in row["differs"] for row in own) else "; ".join(ways)
            terminal.show(f"{subject} differs from the protocol: {note}.")
        print()
    by_way: dict[tuple[str, str], Values] = {}
    for row in at_equal_cost:
        cells = by_way.setdefault((row["task"], row["way"]), {"task": row["task"], "way": row["way"]})
        cells[f"control within {row['budget']:g} nats"] = terminal.estimate(row["control"], row["intervals"]["control"])
    if by_way:
        terminal.show_table(list(by_way.values()))


def _show_points(points: Sequence[Values]) -> None:
    """Prints several narrow tables, whose rows have the same numbers. The benchmark's own come second."""
    elsewhere = {"task", "way", "differs", "intervals", *(name for names in _TABLES for name in names)}
    own = [name for name in points[0] if name not in elsewhere]
    for names in (_TABLES[0], own, *_TABLES[1:]):
        rows = [{name: row[name] for name in ("way", *names, "intervals")} for row in points]
        show_measures([{"row": number} | row for number, row in enumerate(rows, start=1)], as_json=False)
        print()
