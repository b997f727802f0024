import jax
import numpy as np

import jaxctrl
from tests import helpers


class Scripted(jaxctrl.Method):
    """Has fixed log-probabilities for each position."""

    log_probs: jax.Array

    @classmethod
    def wanting(cls, pretrained, wanted, else_, length):
        """It wants a text's characters in turn, or else those of `else_`; and then to end."""
        logits = np.zeros((length, helpers.VOCAB), np.float32)
        for text, weight in ((else_, 9), (wanted, 12)):
            logits[np.arange(len(text)), [pretrained.tokenize(each)[0] for each in text]] = weight
        logits[len(wanted) :, helpers.END] = 12
        return cls(jax.nn.log_softmax(logits))

    def init(self, model, text, cache):
        return cache

    def step(self, model, state, token, index):
        state, proposal = jaxctrl.Plain().step(model, state, token, index)
        return state, proposal._replace(log_probs=self.log_probs[index])
