"""The heads, guides and adapters that methods need. All learn from the same labelled text, which is not the judge's."""

import shutil
from pathlib import Path

import numpy as np

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.io.atomic import PARTIAL
from jaxctrl.io.digests import digest
from jaxctrl.models.reading import CountFn
from jaxctrl.settings import Values
from jaxctrl.targets.guides.file import write_guide
from jaxctrl.targets.heads.training import train_head
from jaxctrl.training.finetuning.trainer import finetune
from jaxctrl.training.guides.words import fitted_guide
from jaxctrl.version import __version__

_BATCH_SIZE = 16
_TEXT_TOKENS = 24
_FULL_SIZE_EFFORT = 8


class Trained:
    """Trains each head, guide and adapter when it is first needed, and keeps it. PPO writes after `task`'s prompts."""

    def __init__(self, board: Board, task: Task) -> None:
        if board.labelled is None:
            raise JaxctrlError(f"That way learns from labelled text. Give --train a file with the label {task.label}.")
        self._board = board
        self._task = task
        self._texts, self._labels, _ = board.labelled
        others = sorted(set(self._labels) - {task.label})
        require(
            task.label in self._labels and len(others) == 1,
            f"The text to train on needs the label {task.label} and one other. It has {', '.join(others)[:200]}.",
        )
        self.wanted, self.unwanted = (others[0], task.label) if task.avoided else (task.label, others[0])
        self.effort = 1 if board.is_small else _FULL_SIZE_EFFORT
        self._folder = (
            board.out / "trained" / digest(__version__, board.model.fingerprint, self._texts, self._labels).short
        )

    def head(self) -> str:
        """Returns the head with the wanted class, as an option takes it."""
        if not (path := self._folder / "head.safetensors").exists():
            model = self._board.model
            train_head(self._texts, path, labels=self._labels, model=model, on_progress=self._progress("head"))
        return f"{path}:{self.wanted}"

    def guide(self) -> str:
        """Returns a guide of words alone, with the wanted label. `auto` stands for the whole recipe."""
        if not (path := self._folder / "guide.safetensors").exists():
            labels = sorted(set(self._labels))
            targets = np.equal.outer(self._labels, labels).astype(np.float32)
            write_guide(path, fitted_guide(self._board.model, self._texts, targets, labels, seed=0)[0])
        return f"{path}:{self.wanted}"

    def by_likelihood(self, steps: int, only: str | None = None) -> Path:
        """Returns an adapter with control codes, or one that learnt `only` one label's texts."""
        settings = {"labels": self._labels, "only": only, "length": _TEXT_TOKENS, "learn_end": False}
        return self._adapter(f"expert-{digest(only).short}" if only else "codes", steps, self._texts, settings)

    def by_reward(self, steps: int) -> Path:
        """Returns an adapter that PPO trained on the head's score."""
        settings = {"head": self.head(), "length": self._board.settings["length"], "learning_rate": 1e-3}
        name = f"ppo-{digest(self.wanted, self._task.prompts, settings['length']).short}"
        return self._adapter(name, steps, self._task.prompts, settings)

    def _adapter(self, name: str, steps: int, texts: list[str], settings: Values) -> Path:
        """Returns a copy of the one run as it stood after so many steps. Ask for the fewest first."""
        if not (copy := self._folder / f"{name}-{steps}").exists():
            run = self._folder / name
            model = self._board.model
            progress = self._progress("adapter")
            finetune(texts, run, model=model, steps=steps, batch_size=_BATCH_SIZE, on_progress=progress, **settings)
            partial = copy.with_name(copy.name + PARTIAL)
            left_out = shutil.ignore_patterns("checkpoints", "*.png")
            shutil.copytree(run, partial, ignore=left_out, dirs_exist_ok=True).rename(copy)
        return copy

    def _progress(self, name: str) -> CountFn:
        return lambda done, total: self._board.report(f"Training the {name}", done, total)
