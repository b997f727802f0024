"""Runs MaskGAN's stages in turn, or resumes them."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from jaxctrl.errors import require
from jaxctrl.io.results import Result
from jaxctrl.io.sources import listed
from jaxctrl.maskgan.core.objectives import RewardFn
from jaxctrl.maskgan.core.seq2seq import Params
from jaxctrl.maskgan.data.corpus import load_corpus
from jaxctrl.maskgan.training.adversarial import make_stage
from jaxctrl.maskgan.training.beginning import Beginning, Origin, is_finished
from jaxctrl.maskgan.training.durations import announce
from jaxctrl.maskgan.training.presets import DEFAULT_PRESET, MODEL_PRESET, PRESETS, require_fit_for_model
from jaxctrl.maskgan.training.run_folder import RunFolder
from jaxctrl.maskgan.training.runs import Run
from jaxctrl.maskgan.training.settings import (
    DEFAULT_STAGES,
    PREDECESSORS,
    STAGES,
    WARMUPS,
    RunSettings,
    resolve,
)
from jaxctrl.maskgan.training.stages import Stage, State, UserCode
from jaxctrl.runtime import devices
from jaxctrl.runtime.memory import require_memory
from jaxctrl.training.checkpoints import Checkpoints
from jaxctrl.training.loop import Metrics, MetricsFn, ProgressFn, Recipe, train

logger = logging.getLogger(__name__)

_DIVERGED_PERPLEXITY = 15_000


class BestCheckpoint(Result):
    """The step that a stage chose, with those of its measures that the stage takes."""

    step: int
    validation_perplexity: float | None = None
    sample_perplexity: float | None = None
    unique_4grams: float | None = None
    sample_length: float | None = None
    discriminator_accuracy: float | None = None
    discriminator_word_accuracy: float | None = None


def train_maskgan(
    corpus: str | Path,
    out: str | Path,
    *,
    valid: str | Path | None = None,
    model: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | Mapping[str, object] | None = None,
    unit: str | None = None,
    seed: int | None = None,
    stages: Sequence[str] = DEFAULT_STAGES,
    start_from: str | Path | None = None,
    optimizer: optax.GradientTransformation | Mapping[str, optax.GradientTransformation] | None = None,
    reward: RewardFn | None = None,
    on_progress: ProgressFn | None = None,
    on_metrics: MetricsFn | None = None,
) -> dict[str, BestCheckpoint]:
    """Trains MaskGAN into the folder `out`, or resumes it there.

    Args:
        corpus: A text file, a `label<TAB>text` file, `ptb` or `imdb`.
        out: A new folder, or one that this call made with the same corpus. Stages that have not begun may have
            other settings, and one that no other has started from may have more steps.
        valid: The validation text. By default it is the corpus's own, or else held out from it.
        model: The name or folder of a pretrained model, whose adapters take the place of the LSTMs.
        preset: `tiny`, `quick`, `cpu`, `paper` or `pretrained`. By default it is `cpu`, or with a model `pretrained`.
            A run that has begun keeps its own settings.
        config: A TOML file or a dictionary that overrides any setting.
        unit: `word` or `char`.
        seed: Decides the weights, the batches and every draw.
        stages: Any of `lm`, `maskmle`, `warmup`, `maskgan`, `seqgan`, `ratio` and `ratiogan`. Each needs the one
            that it starts from.
        start_from: Another run on the same corpus, as `RUN[:STAGE]`. That stage, by default `maskmle`, and those
            before it are copied with their settings.
        optimizer: For the generator, in place of ours and its clipping: one for all stages, or a dictionary by stage.
        reward: A jittable function of the filled `Window` and the discriminator's rewards, which gives new rewards.
        on_progress: Called with the stage, the steps done and the steps in all.
        on_metrics: Called at each evaluation with its line of `metrics.jsonl`, and the `seconds` since the last.

    Returns:
        For each stage, the step and the measures of its best checkpoint.
    """
    folder = RunFolder(Path(out))
    stages = listed(stages)
    optimizers = dict.fromkeys(STAGES, optimizer) if isinstance(optimizer, tuple) else optimizer or {}
    are_optimizers = isinstance(optimizers, Mapping) and all(hasattr(each, "update") for each in optimizers.values())
    require(
        are_optimizers, "optimizer must be one of optax, such as optax.adam(1e-3), or a dictionary of them by stage."
    )
    require(reward is None or callable(reward), "reward must be a function of a window and its rewards.")
    for name in (*stages, *optimizers):
        require(name in STAGES, f"Unknown stage {name!r}. Choose from: {', '.join(STAGES)}.")
    origin = Origin.parse(start_from, folder) if start_from else None
    stored = Run(out) if folder.is_begun() and folder.has_checkpoints() else None

    def resolved(base: RunSettings) -> RunSettings:
        inherited = origin.settings() if origin else None
        return resolve(base, config, inherited, unit=unit, seed=seed, model=model and str(model))

    preset = _preset(preset, stored, has_model=bool(resolved(RunSettings()).model))
    settings = resolved(stored.settings if stored else RunSettings().overridden(PRESETS[preset or DEFAULT_PRESET]))
    if settings.model:
        require_fit_for_model(settings, stages)
    for name in stages:
        _require_predecessor(name, [*stages, *(origin.stages if origin else ())], folder, settings)
    known = stored or (origin.run if origin else None)
    data = load_corpus(str(corpus), valid, settings, known.vocabulary if known else None)
    users = UserCode(optimizers, reward)
    _require_room(settings, len(data.vocabulary.tokens), stages)
    beginning = Beginning(folder, settings, preset, data, str(corpus), stages, users, origin)
    beginning.check()
    best = {}
    with folder.claimed(beginning.prepare):
        run = Run(out)
        in_order = [name for name in STAGES if name in stages]
        announce(run, in_order)
        for name in in_order:
            train(_KeepingTheBest(make_stage(name, run, data.train, users)), run.folder, on_progress, on_metrics)
            scores = jax.tree.map(float, run.folder.checkpoints(name).load("scores")["best"])
            best[name] = BestCheckpoint(**scores | {"step": int(scores["step"])})
    return best


def _preset(typed: str | None, stored: Run | None, has_model: bool) -> str | None:
    """Returns the preset. A run that has begun goes on with its own settings, whatever its preset's are today."""
    require(typed is None or typed in PRESETS, f"Unknown preset {typed!r}. Choose from: {', '.join(PRESETS)}.")
    if stored is None:
        is_fit = not has_model or typed in (None, MODEL_PRESET)
        require(is_fit, f"The preset {typed} is for LSTMs. Leave it out, or the model.")
        return typed or (MODEL_PRESET if has_model else DEFAULT_PRESET)
    own = stored.manifest.preset
    require(
        None in (typed, own) or typed == own,
        f"{stored.folder.path} was made with the preset {own}, not {typed}. Repeat that, or choose another --out.",
    )
    logger.info("%s goes on with the settings in its %s.", stored.folder.path, stored.folder.manifest.name)
    return own


def _require_predecessor(name: str, stages: Sequence[str], folder: RunFolder, settings: RunSettings) -> None:
    before = PREDECESSORS.get(name)
    require(
        before is None or before in stages or is_finished(folder, settings, before),
        f"The stage {name} starts from {before}, which {folder.path} has not finished. Add --stage {before}. "
        f"To start from untrained weights, also set steps = 0 under [{before}].",
    )


def _require_room(settings: RunSettings, vocab_size: int, stages: Sequence[str]) -> None:
    """Refuses a run whose decoder, with its gradient and two moments, and one batch could not fit in memory."""
    gates = 4 * settings.layers * settings.width
    weights = settings.width * (vocab_size + 2 * gates)
    for name in stages:
        stage = settings.table(name)
        tokens = stage.batch_size * min(getattr(stage, "window", settings.window), settings.window) / jax.device_count()
        needed = 4 * (4 * weights + tokens * (vocab_size + gates))
        require_memory(needed, f"The stage {name}", "Lower batch_size, window, width or vocab_size.")


class _KeepingTheBest(Recipe[State]):
    """A checkpoint has three parts: the `state`, the `best` generator, and the `scores` that chose it."""

    steps_between_checks = 10
    saves_start = True

    def __init__(self, stage: Stage[State]) -> None:
        self.stage = stage
        self.name = stage.name
        self.steps = stage.steps
        self.checkpoint_every = stage.evaluate_every
        self.best: Params = None
        self.scores: dict[str, dict[str, float]] = {}

    def start(self) -> State:
        return devices.replicate(self.stage.start())

    def restore(self, checkpoints: Checkpoints) -> State:
        self.best = checkpoints.load("best")
        self.scores = jax.tree.map(float, checkpoints.load("scores"))
        return devices.replicate(self.stage.restored(self.name))

    def advance(self, state: State, step: int) -> tuple[State, Metrics]:
        return self.stage.advance(state, step)

    def validate(self, state: State, step: int) -> dict[str, float]:
        return self.stage.validate(state, step)

    def is_sound(self, name: str, value: float) -> bool:
        limit = max(_DIVERGED_PERPLEXITY, 2 * len(self.stage.run.vocabulary.tokens))
        return super().is_sound(name, value) and not (name == "validation_perplexity" and value > limit)

    def saved_beside(
        self, state: State, step: int, trained: dict[str, float], measured: dict[str, float]
    ) -> dict[str, PyTree]:
        stage = self.stage
        scored = {"step": step} | measured
        first = self.scores.setdefault("first", scored)
        if self.best is None or stage.rank(scored, first) <= stage.rank(self.scores["best"], first):
            self.best = jax.tree.map(np.array, stage.model(state).params)
            self.scores["best"] = scored
        if self._patience:
            running = self._evaluations_at_chance + 1 if stage.is_at_chance(measured, step) else 0
            self.scores["at_chance"] = {"evaluations": running}
        return {"best": self.best, "scores": self.scores}

    def has_given_up(self, step: int) -> bool:
        if not 0 < self._patience <= self._evaluations_at_chance:
            return False
        logger.warning(
            "The stage %s ends at step %d, since its discriminator was at chance in the last %d evaluations. Give its "
            "warm-up more steps in another folder; or to go on, set patience = 0 under [%s].",
            *(self.name, step, self._evaluations_at_chance, self.name),
        )
        return True

    @property
    def _patience(self) -> int:
        return getattr(getattr(self.stage.settings, self.name), "patience", 0)

    @property
    def _evaluations_at_chance(self) -> float:
        return self.scores.get("at_chance", {}).get("evaluations", 0)

    def remark(self, state: State, step: int) -> str:
        """Shows a validation text, with the generator's fill in brackets."""
        if not step or self.name in WARMUPS:
            return ""
        meter = self.stage.meter
        vocabulary = self.stage.run.vocabulary
        filled = meter.filled(self.stage.model(state), meter.blanked("contiguous", most=1), seed=0)
        (tokens,) = meter.words(np.asarray(filled.tokens))
        blanks = np.flatnonzero(filled.blank[0])
        before, inside, after = map(vocabulary.decode, np.split(np.array(tokens, int), [blanks[0], blanks[-1] + 1]))
        return "\n  " + vocabulary.separator.join([before, f"[{inside}]", after]).strip()
