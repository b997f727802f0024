"""The model's own texts, which a guide learns from and is tried on."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from jaxctrl.engine.runs import Run
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.methods import auto
from jaxctrl.requests.methods.guided import GuidedKind
from jaxctrl.requests.methods.plain import PlainKind
from jaxctrl.requests.planner import Planner
from jaxctrl.settings import Values
from jaxctrl.targets.guides.file import Guide, write_guide
from jaxctrl.targets.ordinary_text import ordinary_openings, ordinary_requests
from jaxctrl.training.guides.streams import Written

_SAMPLING = {"top_k": 200, "top_p": 1.0, "temperature": 1.0, "repetition_penalty": 1.0, "token_healing": False}
_TOKENS = 20
_SHORT_PAGE_TOKENS = 24
_PAGE_TOKENS = 80
_TEXTS_OF_A_PROMPT = 4
_OPENINGS_OF_A_PAGE = 4
_SHORTEST_OPENING = 3
_LONGEST_OPENING = 12

TRIAL_TEXTS = 64
TRIAL_PROMPTS = 16
_TRIAL_TOKENS = 24


class Tried(NamedTuple):
    """One text of a trial, with its prompt and without, and what it cost."""

    text: str
    continuation: str
    nats: float


class Writer(NamedTuple):
    """Writes with no steering, or towards a guide's label."""

    pretrained: Pretrained
    seed: int
    is_chat: bool = False
    guide: Guide | None = None
    label: str = ""
    strength: float = 1.0

    def texts(self, count: int) -> list[str]:
        """Writes short texts: replies in a chat, and otherwise from no prompt."""
        written = self.continuations(count) if self.is_chat else self._written([""], count, _SHORT_PAGE_TOKENS)
        return [each.text for each in written]

    def continuations(self, count: int) -> list[Written]:
        """Writes texts with their prompts, for a value to learn from.

        Outside a chat only their openings are steered, so that the value learns what the model does by itself.
        """
        prompts = -(-count // _TEXTS_OF_A_PROMPT)
        if self.is_chat:
            requests = np.resize(np.random.default_rng(self.seed).permutation(ordinary_requests()), prompts)
            return list(self._written(requests.tolist(), _TEXTS_OF_A_PROMPT, _TOKENS))[:count]
        return list(self._replace(guide=None)._written(self._openings(prompts), _TEXTS_OF_A_PROMPT, _TOKENS))[:count]

    def trial_prompts(self) -> list[str]:
        """Returns everyday requests in a chat, and otherwise the openings of ordinary sentences."""
        return ordinary_requests()[:TRIAL_PROMPTS] if self.is_chat else ordinary_openings(TRIAL_PROMPTS)

    @property
    def trial_budget(self) -> float:
        """The nats that `generate` lets a text of a trial spend."""
        return _TRIAL_TOKENS * auto.usual_nats_of_a_token(self.is_chat)

    def tried(self, prompts: Sequence[str]) -> list[Tried]:
        """Writes with the defaults of `generate`, as a user of the guide will."""
        with self._steering() as steering:
            size = {"samples": TRIAL_TEXTS // len(prompts), "length": _TRIAL_TOKENS}
            samples = self._run(prompts, size | (steering or {"method": PlainKind.name})).samples()
            joint = " " if self.is_chat else ""
            return [
                Tried(each.prompt + joint + (each.continuation or ""), each.continuation or "", each.kl or 0.0)
                for each in samples
            ]

    def _openings(self, count: int) -> list[Values]:
        """Takes the first tokens of sentences from all over a page, with a start token and without."""
        pretrained = self.pretrained
        rng = np.random.default_rng(self.seed)
        pages = self._written([""], -(-count // _OPENINGS_OF_A_PAGE), min(_PAGE_TOKENS, pretrained.model.context - 1))
        sentences = [
            pretrained.tokenize(each) for page in pages for each in regex.split(r"(?<=[.!?])\s+|\n+", page.text)
        ]
        usable = [tokens for tokens in sentences if len(tokens) > _SHORTEST_OPENING] or [pretrained.tokenize("The")]
        chosen = np.resize(rng.permutation(len(usable)), count)
        lengths = rng.integers(_SHORTEST_OPENING, _LONGEST_OPENING, count, endpoint=True)
        return [
            {"prompt": pretrained.decode(usable[index][:length]), "start_token": place % 2 == 0}
            for place, (index, length) in enumerate(zip(chosen, lengths, strict=True))
        ]

    def _written(self, prompts: Sequence[str | Values], samples: int, length: int) -> Iterator[Written]:
        with self._steering() as steering:
            method = GuidedKind.name if steering else PlainKind.name
            run = self._run(prompts, {"samples": samples, "length": length, "method": method} | _SAMPLING | steering)
            for sample in run.samples():
                text = sample.continuation if self.is_chat else sample.text
                prompt = run.requests[sample.prompt_index].prompt.token_ids
                yield Written(prompt, sample.token_ids, (text or "").strip())

    def _run(self, prompts: Sequence[str | Values], options: Values) -> Run:
        shared = {"model": self.pretrained, "chat": self.is_chat, "seed": self.seed}
        return Run(Planner(shared | options, is_quiet=True), prompts, wants_scores=False)

    @contextlib.contextmanager
    def _steering(self) -> Iterator[Values]:
        """Yields the options that name the guide, if there is one."""
        if self.guide is None:
            yield {}
            return
        with tempfile.TemporaryDirectory() as folder:
            numbers = tuple(map(str, range(len(self.guide.labels))))  # A label may hold a colon or an at sign.
            write_guide(path := Path(folder, "guide"), dataclasses.replace(self.guide, labels=numbers))
            yield {"guides": f"{path}:{self.guide.index(self.label)}", "strength": self.strength}
