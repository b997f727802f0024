"""What a trained MaskGAN gives back, and what using and comparing one both ask of their arguments."""

from pathlib import Path
from typing import NamedTuple

from jaxctrl.errors import require
from jaxctrl.io.results import Result
from jaxctrl.maskgan.data.corpus import load_split
from jaxctrl.maskgan.training.measures import Meter
from jaxctrl.maskgan.training.model import Judge, Model
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import Markers
from jaxctrl.settings import check

_LOWEST_TEMPERATURE = 1e-6
_MOST_SAMPLES = 1_000_000
_MOST_PARTICLES = 1024


class Filled(NamedTuple):
    """A template with its blanks filled, and the fills on their own."""

    template: str
    text: str
    fills: list[str]
    label: str | None
    template_index: int
    sample_index: int


class Drawn(NamedTuple):
    """A text written from nothing."""

    text: str
    label: str | None
    sample_index: int


class MaskGANMeasures(Result):
    """A generator's quality and diversity. docs/maskgan.md defines each measure."""

    stage: str
    temperature: float
    lm_perplexity: float
    infill_perplexity: float
    lm_infill_perplexity: float
    blanked_words: int
    sample_perplexity: float
    fill_perplexity: float
    unique_2grams: float | None
    unique_3grams: float | None
    unique_4grams: float | None
    overlap_2grams: float | None
    overlap_3grams: float | None
    overlap_4grams: float | None
    self_bleu: float
    samples: int
    reverse_perplexity: float
    sample_length: float
    unknown_share: float
    carried_infill_perplexity: float | None = None
    discriminator_accuracy: float | None = None
    discriminator_word_accuracy: float | None = None


def check_drawing(samples: int, seed: int, temperature: float, fewest: int = 1) -> None:
    """Refuses a count, a seed or a temperature that is out of range."""
    check("samples", samples, int, ge=1, le=_MOST_SAMPLES)
    require(samples >= fewest, "Self-BLEU compares samples with each other, so ask for at least 2.")
    check("seed", seed, int, ge=0)
    check("temperature", temperature, float, ge=_LOWEST_TEMPERATURE)


def meter_of(run: Run, test: str | Path | None, markers: Markers = "printed") -> Meter:
    """Returns a meter on the `test` file, or else on the run's validation text."""
    design = run.design._replace(settings=run.settings.overridden({"markers": markers}))
    return Meter(
        design,
        run.valid if test is None else load_split(Path(test), run.vocabulary, design.layout, run.settings.window),
    )


def with_particles(model: Model, judge: Judge | None, particles: int) -> Model:
    """Returns the model that resamples by a judge's odds."""
    check("particles", particles, int, ge=1, le=_MOST_PARTICLES)
    require(judge, "Particles need the odds of a discriminator. Train the stage ratio or warmup, and use maskmle.")
    return model._replace(judge=judge, particles=particles)
