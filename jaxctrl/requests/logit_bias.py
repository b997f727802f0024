"""`logit_bias`: a number to add to the logit of a word or a token."""

import json
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.sources import listed

if TYPE_CHECKING:
    from jaxctrl.models.pretrained import Pretrained

_LARGEST = 1e4
_PAIR = re.compile(r"\s*(.+?)\s*[=:]\s*([-+]?(?:inf|[\d.]+(?:e[-+]?\d+)?))\s*(?:[,;]|$)", re.IGNORECASE | re.DOTALL)
_USAGE = 'Write logit_bias as WORD=BIAS or #ID=BIAS, like cheap=-5; in Python, {"cheap": -5, 198: 2}.'


def parse_logit_bias(given: object) -> dict[str, float]:
    """Returns the biases by word or `#ID`, from a dictionary or from texts such as `cheap=-5, #198=2`."""
    biases = {}
    try:
        for part in listed(given or ()):
            if isinstance(part, str) and not part.lstrip().startswith("{"):
                require(not _PAIR.sub("", part), _USAGE)
                part = dict(_PAIR.findall(part))
            for key, value in (part if isinstance(part, Mapping) else json.loads(part)).items():
                require(not math.isnan(float(value)), _USAGE)
                biases[key if isinstance(key, str) else f"#{int(key)}"] = min(max(float(value), -_LARGEST), _LARGEST)
    except (ValueError, TypeError):
        raise JaxctrlError(_USAGE) from None
    return biases


def bias_of_tokens(biases: Mapping[str, float], pretrained: "Pretrained") -> Float[np.ndarray, "vocab"]:
    """Returns the bias of every token.

    A word stands for the tokens that spell it whole: with a space before it or not, as typed or capitalised.
    """
    total = np.zeros(pretrained.model.vocab_size, np.float32)
    for key, bias in biases.items():
        if re.fullmatch(r"#\d+", key, re.ASCII):
            tokens = {int(key[1:])}
            require(max(tokens) < len(total), f"There is no token {key}. The ids go up to {len(total) - 1}.")
        else:
            cases = {key, key.lower(), key.capitalize()}
            spelt = [ids for word in cases for ids in (pretrained.word_tokens(word), pretrained.tokenize(word))]
            tokens = {ids[0] for ids in spelt if len(ids) == 1}
            own = pretrained.word_tokens(key)
            require(
                len(own) == 1 or (len(pretrained.tokenize(key)) == 1 and not key[:1].isalnum()),
                f"{key!r} is not one token, but {' '.join(f'#{token}' for token in own)}. Bias one of those; or for a "
                "whole word, use --words, --avoid, --require or --ban.",
            )
        total[list(tokens)] += bias
    return total
