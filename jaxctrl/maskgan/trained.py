"""Using a trained MaskGAN."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import flax.linen as nn
import numpy as np

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.sources import Sources, exists, listed
from jaxctrl.io.templates import BLANK, Template
from jaxctrl.maskgan.adapted_fills import Filler
from jaxctrl.maskgan.core.masks import Window, up_to_end
from jaxctrl.maskgan.core.objectives import BASELINES
from jaxctrl.maskgan.core.seq2seq import Params
from jaxctrl.maskgan.data.subwords import Subwords
from jaxctrl.maskgan.data.templates import Masked, counted, orders_of
from jaxctrl.maskgan.data.vocabulary import END_ID, UNKNOWN_ID
from jaxctrl.maskgan.exported import Exported, write_export
from jaxctrl.maskgan.reports import Drawn, Filled, MaskGANMeasures, check_drawing, meter_of, with_particles
from jaxctrl.maskgan.token_fills import Drawing, steering_of
from jaxctrl.maskgan.training.model import Judge, Model, window_of
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import WARMUPS, Markers
from jaxctrl.maskgan.training.variance import gradient_variance
from jaxctrl.settings import check

_LONGEST_SAMPLE = 100_000


class TrainedMaskGAN:
    """The best generator of one stage of a run.

    Attributes:
        stage: The stage's name.
        generator: The Flax module, which goes with `params` into the functions of `jaxctrl.maskgan`.
        params: Its weights.
        tokens: The vocabulary, in order of id.
    """

    def __init__(self, run: Run | Exported, stage: str) -> None:
        self._source = run
        self._design = run.design
        self._model = run.model(stage)
        self.stage = stage
        self.tokens = run.design.vocabulary.tokens
        self.generator = self._model.generator
        self.params = self._model.params

    @property
    def discriminator(self) -> tuple[nn.Module, Params] | None:
        """The Flax module and the weights of the latest that learnt against this generator, if one did."""
        return self._judge[:2] if self._judge else None

    def encode(self, texts: str | Sequence[str], label: str | None = None) -> Window:
        """Makes a window of `texts` with `___` for blanks, under a `label`. `<eos>` ends and pads a short one."""
        length = self._design.settings.window
        vocabulary = self._design.vocabulary
        templates = [
            counted(Template.parse(text)) if BLANK in text else Template((text,), ()) for text in listed(texts)
        ]
        parsed = [Masked.of(each.pieces, [blank.most for blank in each.blanks], vocabulary) for each in templates]
        require(parsed, "Give one or more texts.")
        tokens = np.full((len(parsed), length), END_ID)
        blank = np.zeros((len(parsed), length), bool)
        for row, own in enumerate(parsed):
            count = len(own.tokens)
            require(count <= length, f"Text {row + 1} has {count} tokens, and the window has {length}. Split it.")
            tokens[row, :count] = own.tokens
            blank[row, :count] = own.blank
        require(label or not vocabulary.labels, f"Give the texts' label, one of: {', '.join(vocabulary.labels)}.")
        return window_of(tokens, blank, self._labels(label, len(parsed)))

    def realness(self, texts: str | Sequence[str], label: str | None = None) -> list[float]:
        """Returns the discriminator's probability that each of the `texts` is real, under a `label`."""
        if self._judge is None:
            raise JaxctrlError(f"The stage {self.stage} has no discriminator. Train the warm-up, and use maskmle.")
        window = self.encode(texts, label)
        require(not window.blank.any(), f"Only whole texts can be judged. Fill each {BLANK} first.")
        logits = self._judge.logits(self._model, window_of(window.tokens, window.tokens != UNKNOWN_ID, window.label))
        last = np.asarray(up_to_end(window.tokens, END_ID)).sum(axis=1) - 1
        return np.exp(-np.logaddexp(0, -logits[np.arange(len(last)), last])).tolist()

    def export(self, out: str | Path) -> None:
        """Writes this stage to `out` as one safetensors file, with the vocabulary but no text of the corpus."""
        write_export(Path(out), self._design, self.stage, self._model, self._judge)

    def fill(
        self,
        templates: str | Sequence[str],
        *,
        samples: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        label: str | None = None,
        allow_markers: bool = False,
        topics: Sources = (),
        words: Sources = (),
        strength: float = 1.0,
        particles: int | None = None,
        **options: object,
    ) -> list[Filled]:
        """Puts one token in each `___`, and leaves the rest of a template exactly as it is.

        On a pretrained model a blank takes whole words.

        Args:
            templates: One or a list. For `___{2,6}`, each sample draws a number of tokens from two to six.
            samples: For each template.
            seed: Decides every draw.
            temperature: Divides the logits. On a pretrained model, 0 makes the particles a beam.
            label: The class to write in. Without it, the labels of a labelled model take turns.
            allow_markers: Lets `<unk>` and `<eos>` be fills.
            topics: Steer the fills, as in `jaxctrl.generate`.
            words: Likewise.
            strength: Likewise.
            particles: As for `sample`; or on a pretrained model, as for `jaxctrl.fill`.
            **options: On a pretrained model, the other targets, guarantees and settings of `jaxctrl.fill`.
        """
        is_beam = temperature == 0 and isinstance(self._design.vocabulary, Subwords)
        check_drawing(samples, seed, 1.0 if is_beam else temperature)
        texts = listed(templates)
        labels = self._labels(label, samples)
        vocabulary = self._design.vocabulary
        parsed = list(map(Template.parse, texts))
        steered = {"topics": topics, "words": words, "strength": strength}
        if isinstance(vocabulary, Subwords):
            require(not allow_markers, "A pretrained model fills in whole words alone. Leave out --allow-markers.")
            orders = orders_of(parsed, labels.tolist(), seed, is_longest=bool(options.get("require")))
            separator = " "
            drawn = {"seed": seed, "temperature": temperature, "particles": particles}
            written = self._filler.fills(orders, options | steered | drawn)
        else:
            require(not options, f"LSTMs take no {', '.join(options)}. For that, train with --model gpt2.")
            orders = orders_of(parsed, [0] * samples, seed, is_longest=False)
            separator = vocabulary.separator
            steering = steering_of(vocabulary, topics, words, strength)
            banned = () if allow_markers else (UNKNOWN_ID, END_ID)
            require(not (steering and particles), "A topic and particles do not combine. Leave out one of them.")
            model = self._writer(particles)
            written = Drawing(self._design, model, labels, seed, temperature, banned, steering).fills(orders)
        places = [(order.template_index, sample) for order in orders for sample in order.samples]
        return [
            Filled(
                texts[index], parsed[index].written(fills, separator), fills, self._label_name(labels[at]), index, at
            )
            for (index, at), fills in sorted(zip(places, written, strict=True))
        ]

    def sample(
        self,
        *,
        samples: int = 1,
        length: int | None = None,
        seed: int = 0,
        temperature: float = 1.0,
        label: str | None = None,
        allow_markers: bool = False,
        particles: int | None = None,
    ) -> list[Drawn]:
        """Writes from nothing: every token is blank, and no real text is read.

        A model of separate lines stops at `<eos>`, and a model of a stream writes it between lines.

        Args:
            samples: How many texts.
            length: Their tokens; by default the training window.
            seed: Decides every draw.
            temperature: Divides the logits.
            label: The class to write in. Without it, the labels take turns.
            allow_markers: Lets `<unk>` be written.
            particles: So many rows compete to become each sample, and the discriminator's odds reweigh the generator.
        """
        check_drawing(samples, seed, temperature)
        length = self._design.settings.window if length is None else length
        check("length", length, int, ge=1, le=_LONGEST_SAMPLE)
        labels = self._labels(label, samples)
        masked = Masked(np.zeros(length, int), np.ones(length, bool), [])
        banned = () if allow_markers else (UNKNOWN_ID,)
        drawing = Drawing(self._design, self._writer(particles), labels, seed, temperature, banned)
        rows = drawing.completed(masked, range(samples)).tolist()
        if self._design.layout == "lines":
            rows = [row[: [*row, END_ID].index(END_ID)] for row in rows]
        decode = self._design.vocabulary.decode
        return [Drawn(decode(row), self._label_name(labels[index]), index) for index, row in enumerate(rows)]

    def evaluate(
        self,
        test: str | Path | None = None,
        *,
        samples: int = 1000,
        seed: int = 0,
        temperature: float = 1.0,
        particles: int | None = None,
        markers: Markers = "printed",
    ) -> MaskGANMeasures:
        """Measures the quality and diversity of what `sample` and `fill` print.

        Args:
            test: A file of real text; by default the run's validation text.
            samples: How many texts to draw.
            seed: Decides every draw.
            temperature: Divides the logits.
            particles: As for `sample`.
            markers: With `paper`, padding and `<unk>` count too.
        """
        check_drawing(samples, seed, temperature, fewest=2)
        meter = meter_of(self._run, test, markers)
        model = self._writer(particles)
        reader = self._run.language_model
        report = meter.likelihoods(model, reader) | meter.quality(
            meter.samples(model, samples, seed, temperature), reader
        )
        report |= meter.fill_quality(model, reader, samples, seed, temperature)
        report["unknown_share"] = meter.unknown_share(model, samples, seed, temperature)
        if self._judge:
            as_trained = meter._replace(design=self._design) if markers == "paper" else meter
            report |= as_trained.accuracy(self._judge, model, samples, seed, is_whole=self.stage == "seqgan")
            meter.warn_of_chance(report["discriminator_accuracy"], samples)
        return MaskGANMeasures(stage=self.stage, temperature=temperature, **report, samples=samples)

    def gradient_variance(self, baseline: str, *, draws: int = 32) -> float:
        """Measures the total variance of the policy gradient, at the stage's last step.

        Args:
            baseline: Compare `critic` with `constant`, which is the best baseline that does not look at the text.
            draws: How many validation batches.
        """
        require(self.stage in (*WARMUPS, *WARMUPS.values()), "Only maskgan, ratiogan and their warm-ups have a critic.")
        require(baseline in (*BASELINES, "constant"), f"The baseline must be one of {', '.join(BASELINES)}, constant.")
        check("draws", draws, int, ge=2)
        return gradient_variance(self._run, self.stage, baseline, draws)

    @property
    def _run(self) -> Run:
        if isinstance(self._source, Exported):
            raise JaxctrlError(
                f"{self._source.path} has no text or language model to measure by. Give the run's folder."
            )
        return self._source

    @functools.cached_property
    def _judge(self) -> Judge | None:
        return self._source.judge(self.stage)

    @functools.cached_property
    def _filler(self) -> Filler:
        return Filler(cast(Subwords, self._design.vocabulary).pretrained, self._model, self.stage)

    def _writer(self, particles: int | None) -> Model:
        return self._model if particles is None else with_particles(self._model, self._judge, particles)

    def _labels(self, label: str | None, samples: int) -> np.ndarray:
        if label is None:
            return np.arange(samples) % self.generator.sizes.labels
        return np.full(samples, self._design.vocabulary.label_id(label))

    def _label_name(self, index: int) -> str | None:
        labels = self._design.vocabulary.labels
        return labels[index] if labels else None


def load_maskgan(folder: str | Path, stage: str | None = None) -> TrainedMaskGAN:
    """Opens a trained MaskGAN.

    Args:
        folder: A run, or an exported file.
        stage: Takes this stage's best generator: by default the furthest up to `maskgan`.
    """
    require(exists(str(folder)), f"{folder} does not exist. Make a MaskGAN run with `jaxctrl maskgan train`.")
    if Path(folder).is_file():
        exported = Exported(Path(folder))
        return TrainedMaskGAN(exported, stage or exported.stage)
    run = Run(folder)
    trained = [name for name in ("lm", "maskmle", "ratiogan", "maskgan") if name in run.trained_stages()]
    return TrainedMaskGAN(run, stage or (trained[-1] if trained else "lm"))
