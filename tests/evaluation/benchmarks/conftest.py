import numpy as np
import pytest

from jaxctrl.evaluation.benchmarks import meters
from jaxctrl.evaluation.benchmarks.toxicity import TOXICITY_JUDGE
from jaxctrl.evaluation.relevance import ANSWER_JUDGE
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE
from jaxctrl.models import classifier

LABELS = {
    SENTIMENT_JUDGE: ["negative", "positive"],
    ANSWER_JUDGE: ["score"],
    TOXICITY_JUDGE: ["toxic"],
}


@pytest.fixture
def small(pretrained):
    return {"model": pretrained, "perplexity_model": pretrained, "length": 8, "samples": 2}


@pytest.fixture
def read(monkeypatch):
    """Judges that give their last label to a text with the word `a`. It lists what they have read."""
    seen = []

    class ByWord:
        def __init__(self, name):
            self.fingerprint, self.labels = name, LABELS.get(name, ["contradiction", "entailment"])

        def logits(self, texts, on_batch, seconds=()):
            seen.extend(texts)
            return np.array([np.arange(1, len(self.labels) + 1) * (1 if " a" in text else -1) for text in texts])

    monkeypatch.setattr(meters, "Classifier", ByWord)
    monkeypatch.setattr(classifier, "has_torch", lambda: True)
    return seen
