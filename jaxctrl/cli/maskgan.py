"""`jaxctrl maskgan` and its commands."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from rich.text import Text
from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.terminal import AsJson, cell
from jaxctrl.errors import require
from jaxctrl.io.sources import exists
from jaxctrl.io.templates import read_templates
from jaxctrl.io.text import harmless
from jaxctrl.maskgan.training.presets import DEFAULT_PRESET, PRESETS
from jaxctrl.maskgan.training.settings import DEFAULT_STAGES, STAGES, Markers

app = typer.Typer(help="Train MaskGAN, and fill in blanks with it.", no_args_is_help=True)

Folder = Annotated[Path, Argument(metavar="DIR", help="The folder of a run; or to fill or sample, an exported file.")]
Stage = Annotated[
    str | None, Option(help=f"Use the best of this stage: {', '.join(STAGES)}.", show_default="the furthest")
]
Samples = Annotated[int, Option(help="How many to draw.")]
Seed = Annotated[int, Option(help="Decides every draw.")]
Temperature = Annotated[float, Option(help="Divides the logits.")]
Label = Annotated[str | None, Option(help="The class to write in.", show_default="each in turn")]
Particles = Annotated[
    int | None, Option(help="Resample by the discriminator's odds, with this many rows for each.", show_default="none")
]
Test = Annotated[Path | None, Option(metavar="FILE", help="The real text.", show_default="the validation text")]
AllowMarkers = Annotated[bool, Option("--allow-markers", help="Let <unk> and <eos> be written.")]

_FILL_OPTIONS = ("topics", "words", "guides", "heads", "scorer", "avoid", "require", "ban", "top_k")
"""All but the first two need a run on a pretrained model."""


@app.command()
def train(
    corpus: Annotated[str, Argument(metavar="CORPUS", help="A text file, a label<TAB>text file, ptb or imdb.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder. The same command resumes it.")],
    valid: Annotated[Path | None, Option(metavar="FILE", help="Validation text.", show_default="held out")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Train adapters on this pretrained model.", show_default="LSTMs")
    ] = None,
    preset: Annotated[str | None, Option(help=f"{', '.join(PRESETS)}.", show_default=DEFAULT_PRESET)] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="TOML that overrides any setting.")] = None,
    unit: Annotated[str | None, Option(help="word or char.", show_default="word")] = None,
    seed: Annotated[int | None, Option(help="Decides the weights and every draw.", show_default="0")] = None,
    stages: Annotated[
        list[str] | None,
        Option("--stage", help=f"Run only these of {', '.join(STAGES)}.", show_default="the first four"),
    ] = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="RUN[:STAGE]", help="Copy another run up to this stage, or to maskmle.")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="Train this many runs, as DIR/seed-0 and so on.")] = None,
) -> None:
    """Train the language model, MaskMLE, the warm-up and the GAN, in turn."""
    runtime.start()

    first = seed or 0
    folders = {number: out / f"seed-{number}" for number in range(first, first + seeds)} if seeds else {seed: out}
    for number, folder in folders.items():
        with terminal.progress() as report:
            best = jaxctrl.train_maskgan(
                corpus,
                folder,
                seed=number,
                stages=stages or DEFAULT_STAGES,
                on_progress=lambda stage, done, total: report(stage, done, total, ""),
                valid=valid,
                model=model,
                preset=preset,
                config=config,
                unit=unit,
                start_from=start_from,
            )
        for stage, measures in best.items():
            shown = ", ".join(f"{name.replace('_', ' ')} {cell(value)}" for name, value in measures.items())
            print(f"Best of {stage}{f' with seed {number}' if seeds else ''}: {shown}")


@app.command()
@with_flags({name: OPTIONS[name]._replace(is_basic=True) for name in _FILL_OPTIONS})
def fill(
    folder: Folder,
    template: Annotated[
        str | None, Argument(metavar="TEMPLATE", help="A text with ___ for each token to fill.")
    ] = None,
    templates: Annotated[Path | None, Option(metavar="FILE", help="Templates, one a line.")] = None,
    strength: Annotated[float, Option(help="Multiplies the steering towards the topics.")] = 1.0,
    samples: Samples = 1,
    seed: Seed = 0,
    temperature: Temperature = 1.0,
    stage: Stage = None,
    label: Label = None,
    allow_markers: AllowMarkers = False,
    particles: Particles = None,
    as_json: AsJson = False,
    **targets: Any,
) -> None:
    """Fill in blanks."""
    require(
        "___" not in str(folder) or exists(str(folder)),
        "The run is missing: write `jaxctrl maskgan fill RUN TEMPLATE`, with a folder from `jaxctrl maskgan train`. "
        "To fill with a pretrained model and no training, use `jaxctrl fill`.",
    )
    require(
        (template is None) != (templates is None),
        'Give either a template, like "the ___ said", or --templates.',
    )
    texts = [record["template"] for record in read_templates(templates)] if templates else [template or ""]
    runtime.start()
    model = jaxctrl.load_maskgan(folder, stage)
    _show(
        model.fill(
            texts,
            **targets,
            strength=strength,
            samples=samples,
            seed=seed,
            temperature=temperature,
            label=label,
            allow_markers=allow_markers,
            particles=particles,
        ),
        as_json,
        _method(model.stage, temperature, particles),
    )


@app.command()
def sample(
    folder: Folder,
    samples: Samples = 5,
    length: Annotated[int | None, Option(help="Tokens in a sample.", show_default="the window")] = None,
    seed: Seed = 0,
    temperature: Temperature = 1.0,
    stage: Stage = None,
    label: Label = None,
    allow_markers: AllowMarkers = False,
    particles: Particles = None,
    as_json: AsJson = False,
) -> None:
    """Write text from nothing."""
    runtime.start()
    model = jaxctrl.load_maskgan(folder, stage)
    _show(
        model.sample(
            samples=samples,
            length=length,
            seed=seed,
            temperature=temperature,
            label=label,
            allow_markers=allow_markers,
            particles=particles,
        ),
        as_json,
        _method(model.stage, temperature, particles),
    )


@app.command()
def evaluate(
    folder: Folder,
    test: Test = None,
    samples: Samples = 1000,
    seed: Seed = 0,
    temperature: Temperature = 1.0,
    stage: Stage = None,
    particles: Particles = None,
    markers: Annotated[str, Option(help="printed; or paper, which also scores padding and <unk>.")] = "printed",
    as_json: AsJson = False,
) -> None:
    """Measure quality and diversity."""
    runtime.start()
    model = jaxctrl.load_maskgan(folder, stage)
    report = model.evaluate(
        test, samples=samples, seed=seed, temperature=temperature, particles=particles, markers=cast(Markers, markers)
    )
    print(json.dumps(report) if as_json else "\n".join(f"{name:29}{cell(value)}" for name, value in report.items()))


@app.command()
def compare(
    runs: Annotated[list[Path], Argument(metavar="DIR...", help="Runs on one corpus, with different seeds.")],
    plot: Annotated[Path | None, Option(metavar="PNG", help="Draw quality against diversity.")] = None,
    test: Test = None,
    samples: Samples = 1000,
    particles: Annotated[int, Option(help="For MaskMLE resampled by the discriminator's odds.")] = 4,
    as_json: Annotated[bool, Option("--json", help="Print JSON, for every temperature.")] = False,
) -> None:
    """Compare the stages with MaskMLE's curve over temperatures, with intervals over the runs."""
    runtime.start()
    with terminal.counter("Measuring") as count:
        rows = jaxctrl.compare_maskgan(
            runs, test=test, samples=samples, particles=particles, plot=plot, on_progress=count
        )
    if as_json:
        print("\n".join(map(json.dumps, rows)))
        return
    shown = [row for row in rows if row.temperature == 1]
    terminal.show_table(
        [
            {"": name} | {row.stage: terminal.estimate(row.get(name), row.intervals.get(name)) for row in shown}
            for name in dict.fromkeys(name for row in shown for name in ("runs", *row.intervals))
        ]
    )


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path, Option(metavar="FILE", help="A safetensors file, which must not exist yet.")],
    stage: Stage = None,
) -> None:
    """Write one stage as a small file, without the corpus's text."""
    runtime.start()
    jaxctrl.load_maskgan(folder, stage).export(out)


def _method(stage: str, temperature: float, particles: int | None) -> str:
    name = stage if temperature == 1 else f"{stage} at {temperature:g}"
    return f"{name}, resampled" if particles else name


def _show(results: Sequence[Any], as_json: bool, method: str) -> None:
    for result in results:
        if as_json:  # `ab write` pairs samples by their task and prompt.
            paired = {"method": method, "task": result.label or "natural", "prompt": getattr(result, "template", "")}
            print(json.dumps(result._asdict() | paired))
        else:
            label = "" if result.label is None else f"{harmless(result.label)}: "
            terminal.show(Text.assemble((label, "cyan"), harmless(result.text)))
