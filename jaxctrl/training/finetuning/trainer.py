"""Trains an adapter into a folder, or resumes it there with its stored settings."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import jax

from jaxctrl.errors import require
from jaxctrl.io.labelled import as_labelled
from jaxctrl.io.results import Result
from jaxctrl.models import adapters
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.reading import CountFn
from jaxctrl.requests.prompt_files import read_prompts
from jaxctrl.targets.heads.target import HeadLike
from jaxctrl.targets.scorers import ScorerLike
from jaxctrl.training.finetuning import rewards
from jaxctrl.training.finetuning.by_likelihood import ByLikelihood
from jaxctrl.training.finetuning.by_reward import ByReward
from jaxctrl.training.finetuning.recipes import AdapterRecipe
from jaxctrl.training.finetuning.settings import PPO, CheckedSettings, FinetuneSettings, Likelihood
from jaxctrl.training.folder import TrainingFolder
from jaxctrl.training.loop import train
from jaxctrl.version import __version__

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
    checked = CheckedSettings.of(settings)
    given_rewards = [each for each in (head, words, scorer) if each is not None]
    require(len(given_rewards) < 2, "Give one reward: a head, words or a scorer.")
    unused = sorted(checked.given().keys() & (Likelihood if given_rewards else PPO).__annotations__.keys())
    require(
        not unused, f"Leave out {', '.join(unused)}, or else {'leave out the' if given_rewards else 'give a'} reward."
    )
    require(given_rewards or data is not None, "Give labelled text, or a reward: a head, words or a scorer.")
    require(isinstance(out, str | Path), "out is the adapter's folder. Call finetune(texts, out, labels=labels).")
    folder = TrainingFolder(Path(out), adapters.MANIFEST, adapters.FORMAT)
    begun = adapters.read_manifest(folder.path) if folder.is_begun() and folder.has_checkpoints() else None
    values = checked.model_dump() | (begun.settings if begun else {}) | checked.given()
    material: Any = _prompts(data, labels) if given_rewards else as_labelled(data or (), labels)[0]
    reward = rewards.of_words(words) if words is not None else None if scorer is None else rewards.of_scorer(scorer)
    pretrained = as_pretrained(model, dtype=values["dtype"])
    require(not pretrained.adapter, f"{pretrained.title} has an adapter already. Load the model without it.")
    values["dtype"] = pretrained.dtype or "float32"
    if given_rewards:
        recipe: AdapterRecipe = ByReward(
            pretrained, values, folder.path, material, reward or rewards.of_head(head, pretrained)
        )
    else:
        recipe = ByLikelihood(pretrained, values, folder.path, material)
    data_hash = hashlib.sha256(json.dumps(recipe.data).encode()).hexdigest()
    manifest = adapters.Manifest(pretrained.fingerprint, recipe.codes, values, data_hash, recipe.scorer)
    if begun:
        _require_same_run(begun, manifest, recipe, folder)
    with folder.claimed(lambda: folder.write_manifest({"version": __version__, **dataclasses.asdict(manifest)})):
        train(recipe, folder, on_progress and (lambda _, done, total: on_progress(done, total)))
    means = jax.tree.map(float, folder.checkpoints(recipe.name).load("means"))
    return FinetuneReport(step=recipe.steps, codes=list(recipe.codes), **means)


def _prompts(data: str | Path | Sequence[str] | None, labels: Any) -> list[str]:
    require(labels is None, "With a reward, the texts are prompts. Leave out labels.")
    prompts = [each.get("prompt") for each in read_prompts(data)] if isinstance(data, str | Path) else data
    prompts = [""] if prompts is None else list(prompts)
    require(prompts and all(isinstance(each, str) for each in prompts), "Give prompts that are plain text, or none.")
    return [str(prompt).rstrip(" ") for prompt in prompts]


def _require_same_run(
    begun: adapters.Manifest, now: adapters.Manifest, recipe: AdapterRecipe, folder: TrainingFolder
) -> None:
    changed = (
        name for name, value in begun.settings.items() if now.settings[name] != value and name not in _MAY_CHANGE
    )
    others = [f"{name} = {begun.settings[name]!r}" for name in changed]
    others += ["another model"] * (not recipe.pretrained.has_fingerprint(begun.fingerprint))
    others += ["other texts or another reward"] * (begun.data != now.data or begun.scorer not in (None, now.scorer))
    remedy = "Repeat the command that made it, or choose another --out."
    require(not others, f"{folder.path} was made with {', '.join(others)}. {remedy}")
    done = folder.checkpoints(recipe.name).latest() or 0
    require(done <= recipe.steps, f"{folder.path} has had {done} steps already. Ask for as many, or more.")
