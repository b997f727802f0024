"""The model's own texts, which a guide learns from and is tried on."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from jaxctrl.engine.runs import Run
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.methods.guided import GuidedKind
from jaxctrl.requests.methods.plain import PlainKind
from jaxctrl.requests.planner import Planner
from jaxctrl.settings import Values
from jaxctrl.targets.guides.file import Guide, write_guide
from jaxctrl.targets.guides.values import Written
from jaxctrl.targets.ordinary_text import ordinary_requests

_SAMPLING = {"top_k": 200, "top_p": 1.0, "temperature": 1.0, "repetition_penalty": 1.0, "token_healing": False}
_TOKENS = 20
_SHORT_PAGE_TOKENS = 24
_PAGE_TOKENS = 80
_TEXTS_OF_A_PROMPT = 4
_OPENINGS_OF_A_PAGE = 4
_SHORTEST_OPENING = 3
_LONGEST_OPENING = 12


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
        with tempfile.TemporaryDirectory() as folder:
            how: Values = {"method": PlainKind.name}
            if self.guide is not None:
                write_guide(path := Path(folder, "guide"), self.guide)
                how = {"method": GuidedKind.name, "guides": f"{path}:{self.label}", "strength": self.strength}
            size = {"samples": samples, "length": length, "chat": self.is_chat, "seed": self.seed}
            run = Run(Planner({"model": self.pretrained} | size | _SAMPLING | how), prompts, wants_scores=False)
            for sample in run.samples():
                text = sample.continuation if self.is_chat else sample.text
                prompt = run.requests[sample.prompt_index].prompt.token_ids
                yield Written(prompt, sample.token_ids, (text or "").strip())
