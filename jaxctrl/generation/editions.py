"""Corrections that change the text of some jobs. A file that was begun without them is finished without them.

Edition 2 takes back a prompt's last space, ends a steered phrase at a word's end, draws no token that has no text,
heeds the end tokens of `generation_config.json`, keeps typed markers as text, steers only the reply of a chat,
scales the default step by the model, and obeys the `require` and `ban` of a prompt's record.
"""

from collections.abc import Sequence

from jaxctrl.generation import calibration
from jaxctrl.generation.options import Settings
from jaxctrl.generation.prompts import Prompt
from jaxctrl.targets.aim import Aim

NEWEST = 2


def matters(prompts: Sequence[Prompt], aim: Aim, settings: Settings) -> bool:
    """Only then does a job record its edition, so that all others keep their hash."""
    pretrained = aim.pretrained
    return (
        any(prompt.taken_back is not None or prompt.is_chat or prompt.has_own_rules for prompt in prompts)
        or any(len(pretrained.word_tokens(word)) > 1 for target in aim.targets for word in getattr(target, "words", ()))
        or calibration.applies(pretrained, settings)
        or len(pretrained.tokenizer) < pretrained.model.vocab_size
        or pretrained.end_tokens != pretrained.tokenizer_end_tokens
    )
