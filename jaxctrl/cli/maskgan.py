"""`jaxctrl maskgan` and its commands."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text
from typer import Argument, Option

import jaxctrl
from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.terminal import AsJson, cell
from jaxctrl.errors import require
from jaxctrl.maskgan.training.settings import DEFAULT_STAGES, PRESETS, STAGES
from jaxctrl.support.text import harmless, read_lines

app = typer.Typer(help="Train MaskGAN, and fill in blanks with it.", no_args_is_help=True)

Folder = Annotated[Path, Argument(metavar="DIR", help="The folder of a run.")]
Stage = Annotated[
    str | None, Option(help=f"Use the best of this stage: {', '.join(STAGES)}.", show_default="the furthest")
]
Samples = Annotated[int, Option(help="How many to draw.")]
Seed = Annotated[int, Option(help="Decides every draw.")]
Temperature = Annotated[float, Option(help="Divides the logits.")]
Label = Annotated[str | None, Option(help="The class to write in.", show_default="each in turn")]
AllowMarkers = Annotated[bool, Option("--allow-markers", help="Let <unk> and <eos> be written.")]


@app.command()
def train(
    corpus: Annotated[str, Argument(metavar="CORPUS", help="A text file, a label<TAB>text file, ptb or imdb.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder. The same command resumes it.")],
    valid: Annotated[Path | None, Option(metavar="FILE", help="Validation text.", show_default="held out")] = None,
    preset: Annotated[str, Option(help=f"{', '.join(PRESETS)}.")] = "cpu",
    config: Annotated[Path | None, Option(metavar="FILE", help="TOML that overrides any setting.")] = None,
    unit: Annotated[str | None, Option(help="word or char.", show_default="word")] = None,
    seed: Annotated[int | None, Option(help="Decides the weights and every draw.", show_default="0")] = None,
    stages: Annotated[
        list[str] | None,
        Option("--stage", help=f"Run only these of {', '.join(STAGES)}.", show_default="all but seqgan"),
    ] = None,
) -> None:
    """Train the language model, MaskMLE, the warm-up and the GAN, in turn."""
    runtime.start()
    with terminal.progress() as report:
        best = jaxctrl.train_maskgan(
            corpus,
            out,
            valid=valid,
            preset=preset,
            config=config,
            unit=unit,
            seed=seed,
            stages=stages or DEFAULT_STAGES,
            on_progress=lambda stage, done, total: report(stage, done, total, ""),
        )
    for stage, measures in best.items():
        print(
            f"Best of {stage}:",
            ", ".join(f"{name.replace('_', ' ')} {cell(value)}" for name, value in measures.items()),
        )


@app.command()
@with_flags({name: OPTIONS[name] for name in ("topics", "words")})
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
    as_json: AsJson = False,
    **targets: Any,
) -> None:
    """Fill in blanks."""
    require(
        (template is None) != (templates is None),
        'Give either a template, like "the ___ said", or --templates.',
    )
    texts = [line for _, line in read_lines(templates)] if templates else [template or ""]
    require(texts, f"{templates} has no templates. Write one on each line.")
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
        ),
        as_json,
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
        ),
        as_json,
    )


@app.command()
def evaluate(
    folder: Folder,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="The text to score.", show_default="the validation text")
    ] = None,
    samples: Samples = 1000,
    seed: Seed = 0,
    temperature: Temperature = 1.0,
    stage: Stage = None,
    as_json: AsJson = False,
) -> None:
    """Measure quality and diversity."""
    runtime.start()
    report = jaxctrl.load_maskgan(folder, stage).evaluate(test, samples=samples, seed=seed, temperature=temperature)
    print(json.dumps(report) if as_json else "\n".join(f"{name:22}{cell(value)}" for name, value in report.items()))


def _show(results: Sequence[Any], as_json: bool) -> None:
    for result in results:
        if as_json:
            print(json.dumps(result._asdict()))
        else:
            label = "" if result.label is None else f"{harmless(result.label)}: "
            terminal.show(Text.assemble((label, "cyan"), harmless(result.text)))
