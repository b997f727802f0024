"""Trains an adapter into a folder, or resumes it there with its stored settings."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, cast

import jax

from jaxctrl.errors import require
from jaxctrl.io import resuming
from jaxctrl.io.labelled import as_labelled
from jaxctrl.io.results import Result
from jaxctrl.io.resuming import Contents, require_same
from jaxctrl.keywords import FinetuneOptions
from jaxctrl.models import adapters
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.requests.prompt_files import read_prompts
from jaxctrl.targets.heads.target import HeadLike
from jaxctrl.targets.scorers import ScorerLike
from jaxctrl.training.finetuning import rewards
from jaxctrl.training.finetuning.by_likelihood import ByLikelihood
from jaxctrl.training.finetuning.by_reward import ByReward
from jaxctrl.training.finetuning.recipes import AdapterRecipe
from jaxctrl.training.finetuning.settings import FinetuneSettings, LikelihoodSettings, PPOSettings
from jaxctrl.training.folder import TrainingFolder
from jaxctrl.training.loop import Recipe, train
from jaxctrl.version import __version__

_MAY_CHANGE = ("steps", "save_every")


class FinetuneReport(Result):
    """What `finetune` returns: the labels that `code` now takes, and the means over the last steps."""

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
    **settings: Unpack[FinetuneOptions],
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
    typed = FinetuneSettings.of(settings)
    reward_count = sum(reward is not None for reward in (head, words, scorer))
    require(reward_count < 2, "Give one reward: a head, words or a scorer.")
    _refuse_unused(typed, has_reward=reward_count > 0)
    require(reward_count or data is not None, "Give labelled text, or a reward: a head, words or a scorer.")
    require(isinstance(out, str | Path), "out is the adapter's folder. Call finetune(texts, out, labels=labels).")
    folder = TrainingFolder(Path(out), adapters.MANIFEST, adapters.FORMAT)
    begun = adapters.read_manifest(folder.path) if folder.is_begun() and folder.has_checkpoints() else None
    decided = FinetuneSettings.of((begun.settings if begun else {}) | typed.given())

    # The texts and the reward are read first, so that a mistake in them does not wait for the model.
    recipe: AdapterRecipe
    if reward_count:
        prompts = _prompts(data, labels)
        reward_for = rewards.reward_of(head, words, scorer)
        pretrained, decided = _with_model(model, decided)
        recipe = ByReward(pretrained, decided, folder.path, prompts, reward_for(pretrained))
    else:
        table, _ = as_labelled(() if data is None else data, labels)
        pretrained, decided = _with_model(model, decided)
        recipe = ByLikelihood(pretrained, decided, folder.path, table)

    data_hash = hashlib.sha256(json.dumps(recipe.data).encode()).hexdigest()
    manifest = adapters.Manifest(pretrained.fingerprint, recipe.codes, decided.model_dump(), data_hash, recipe.scorer)
    if begun:
        _require_same_run(begun, manifest, recipe, folder)
    with folder.claimed(lambda: folder.write_manifest({"version": __version__, **dataclasses.asdict(manifest)})):
        train(cast(Recipe, recipe), folder, on_progress and (lambda _, done, total: on_progress(done, total)))
    means = jax.tree.map(float, folder.checkpoints(recipe.name).load("means"))
    return FinetuneReport(step=recipe.steps, codes=list(recipe.codes), **means)


def _refuse_unused(typed: FinetuneSettings, has_reward: bool) -> None:
    fields = (LikelihoodSettings if has_reward else PPOSettings).model_fields
    unused = ", ".join(name for name, field in sorted(fields.items()) if getattr(typed, name) != field.default)
    require(not unused, f"Leave out {unused}, or else {'leave out the' if has_reward else 'give a'} reward.")


def _with_model(model: ModelLike, settings: FinetuneSettings) -> tuple[Pretrained, FinetuneSettings]:
    """Loads the model. One that is loaded already decides the dtype."""
    pretrained = as_pretrained(model, dtype=settings.dtype)
    require(not pretrained.adapter, f"{pretrained.title} has an adapter already. Load the model without it.")
    return pretrained, settings.model_copy(update={"dtype": pretrained.dtype or "float32"})


def _prompts(data: str | Path | Sequence[str] | None, labels: Sequence[str | int] | None) -> list[str]:
    require(labels is None, "With a reward, the texts are prompts. Leave out labels.")
    prompts = [each.get("prompt") for each in read_prompts(data)] if isinstance(data, str | Path) else data
    prompts = [""] if prompts is None else list(prompts)
    require(prompts and all(isinstance(each, str) for each in prompts), "Give prompts that are plain text, or none.")
    return [str(prompt).rstrip(" ") for prompt in prompts]


def _require_same_run(
    begun: adapters.Manifest, now: adapters.Manifest, recipe: AdapterRecipe, folder: TrainingFolder
) -> None:
    stored = FinetuneSettings.of(begun.settings).model_dump()
    stored |= {"model": begun.fingerprint, "data": begun.data, "scorer": begun.scorer}
    today = now.settings | {
        "model": Contents(now.fingerprint, "another model"),
        "data": Contents(now.data, "other texts or another reward"),
        "scorer": Contents(now.scorer or "", "other texts or another reward"),
    }
    found = [difference for difference in resuming.differences(stored, today) if difference.name not in _MAY_CHANGE]
    require_same(found, f"{folder.path} was made with", "Repeat the command that made it, or choose another --out.")
    done = folder.checkpoints(recipe.name).latest() or 0
    require(done <= recipe.steps, f"{folder.path} has had {done} steps already. Ask for as many, or more.")
