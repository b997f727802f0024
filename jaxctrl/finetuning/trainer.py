"""Trains an adapter into a folder, so that a kill at any moment loses only the steps since the last checkpoint."""

import contextlib
import hashlib
import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import jax
import numpy as np

from jaxctrl.errors import require
from jaxctrl.finetuning import rewards
from jaxctrl.finetuning.courses import ByLikelihood, ByReward, Course
from jaxctrl.finetuning.settings import PPO, CheckedSettings, FinetuneSettings, Likelihood
from jaxctrl.generation.prompt_files import read_prompts
from jaxctrl.models import adapters
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.peft_files import write_adapter
from jaxctrl.models.reading import CountFn
from jaxctrl.support import devices
from jaxctrl.support.labelled import as_labelled
from jaxctrl.support.lock import exclusive
from jaxctrl.support.results import Result
from jaxctrl.support.training_folder import TrainingFolder
from jaxctrl.targets.head_class import HeadLike
from jaxctrl.targets.scorers import ScorerLike
from jaxctrl.version import __version__

logger = logging.getLogger(__name__)

_MAY_CHANGE = ("steps", "save_every")


class FinetuneReport(Result):
    """The labels that `code` now takes, and the means since the checkpoint before the last."""

    step: int
    codes: list[str]
    loss: float | None = None
    validation_loss: float | None = None
    reward: float | None = None
    kl: float | None = None


def finetune(
    data: str | Path | Sequence[str] | None,
    out: str | Path,
    *,
    labels: Sequence[str | int] | None = None,
    head: HeadLike | None = None,
    words: str | Path | None = None,
    scorer: ScorerLike | None = None,
    model: ModelLike = "gpt2",
    on_progress: CountFn | None = None,
    **settings: Unpack[FinetuneSettings],
) -> FinetuneReport:
    """Trains a low-rank adapter in PEFT's layout: by likelihood with control codes, or given a reward, by PPO.

    Args:
        data: Labelled text, as a file or a list. With a reward it is the prompts instead, or None for none.
        out: A new folder, or one that this call made, to resume it or to give it more steps.
        labels: For a list of texts, the class of each.
        head: A reward: the probability of a head's class.
        words: A reward: how many different entries of a topic, a file or words with commas a text has.
        scorer: A reward: a Hugging Face classifier as `MODEL:LABEL`, or any function from a text to a number.
        model: A hub name, a folder or what `load_model` returns.
        on_progress: Is told how many steps are done, out of how many.
        **settings: The other flags of `jaxctrl finetune`, with underscores.
    """
    checked, given_rewards = CheckedSettings.of(settings), [each for each in (head, words, scorer) if each is not None]
    require(len(given_rewards) < 2, "Give one reward: a head, words or a scorer.")
    unused = sorted(checked.given().keys() & (Likelihood if given_rewards else PPO).__annotations__.keys())
    require(
        not unused, f"Leave out {', '.join(unused)}, or else {'leave out the' if given_rewards else 'give a'} reward."
    )
    require(given_rewards or data is not None, "Give labelled text, or a reward: a head, words or a scorer.")
    require(isinstance(out, str | Path), "out is the adapter's folder. Call finetune(texts, out, labels=labels).")
    folder = TrainingFolder(Path(out), adapters.MANIFEST, adapters.FORMAT)
    folder.is_begun()
    material: Any = _prompts(data, labels) if given_rewards else as_labelled(data or (), labels)[0]
    reward = rewards.of_words(words) if words is not None else None if scorer is None else rewards.of_scorer(scorer)
    pretrained = as_pretrained(model, dtype=checked.dtype)  # type: ignore[attr-defined]
    require(not pretrained.adapter, f"{pretrained.title} has an adapter already. Load the model without it.")
    values = checked.model_dump() | {"dtype": pretrained.dtype or "float32"}
    if given_rewards:
        course: Course = ByReward(pretrained, values, material, reward or rewards.of_head(head, pretrained))
    else:
        course = ByLikelihood(pretrained, values, material)
    with contextlib.ExitStack() as stack:
        manifest = _manifest(folder, course)
        devices.wait_for_all()
        if devices.is_leader():
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(folder.lock, folder.path))
            folder.write_manifest(manifest)
            folder.cut_metrics()
            folder.checkpoints(course.name).prune()
        devices.wait_for_all()
        return _train(course, folder, on_progress)


def _prompts(data: str | Path | Sequence[str] | None, labels: Any) -> list[str]:
    require(labels is None, "With a reward, the texts are prompts. Leave out labels.")
    prompts = [each.get("prompt") for each in read_prompts(data)] if isinstance(data, str | Path) else data
    prompts = [""] if prompts is None else list(prompts)
    require(prompts and all(isinstance(each, str) for each in prompts), "Give prompts that are plain text, or none.")
    return [str(prompt).rstrip(" ") for prompt in prompts]


def _manifest(folder: TrainingFolder, course: Course) -> dict[str, Any]:
    """Refuses to go on with a run that is another."""
    settings, fingerprint = dict(course.settings), course.pretrained.fingerprint
    data = hashlib.sha256(json.dumps(course.identity).encode()).hexdigest()
    if begun := adapters.read_manifest(folder.path):
        other = [
            f"{name} = {value!r}"
            for name, value in begun.settings.items()
            if settings.get(name) != value and name not in _MAY_CHANGE
        ]
        other += ["another model"] * (begun.fingerprint != fingerprint) + ["other texts or another reward"] * (
            begun.data != data
        )
        remedy = "Repeat the command that made it, or choose another --out."
        require(not other, f"{folder.path} was made with {', '.join(other)}. {remedy}")
        done = folder.checkpoints(course.name).latest() or 0
        require(done <= settings["steps"], f"{folder.path} has had {done} steps already. Ask for as many, or more.")
    return {
        "version": __version__,
        "fingerprint": fingerprint,
        "codes": course.codes,
        "settings": settings,
        "data": data,
    }


def _train(course: Course, folder: TrainingFolder, on_progress: CountFn | None) -> FinetuneReport:
    checkpoints, steps, every = folder.checkpoints(course.name), course.settings["steps"], course.settings["save_every"]
    name = course.pretrained.name
    state, done, means = course.fresh(), checkpoints.latest() or 0, dict[str, float]()
    if done:
        logger.info("Resuming at step %d.", done)
        state, means = jax.device_put(checkpoints.load("state", state)), jax.tree.map(float, checkpoints.load("means"))
    state = devices.replicate(state, course.mesh)
    while True:
        if done and devices.is_leader():
            base = str(Path(name).absolute()) if Path(name).is_dir() else name
            write_adapter(folder.path, course.adapter(state), course.model, base)
        if done == steps:
            return FinetuneReport(step=done, codes=list(course.codes), **means)
        history, end = [], min(done + every - done % every, steps)
        for step in range(done, end):
            state, metrics = course.advance(state, step)
            history.append(jax.device_get(metrics))
            require(
                all(map(math.isfinite, history[-1].values())),
                f"Training diverged at step {step + 1}. Lower the learning rate, and train into another folder.",
            )
            if on_progress is not None:
                on_progress(step + 1, steps)
        means, done = (
            {key: float(np.mean([each[key] for each in history])) for key in metrics} | course.validate(state),
            end,
        )
        if devices.is_leader():
            logger.info(
                "%d/%d: %s", done, steps, ", ".join(f"{key.replace('_', ' ')} {means[key]:.3g}" for key in means)
            )
            folder.append_metrics({"stage": course.name, "step": done} | means)
        checkpoints.save(done, state=state, means=means)
