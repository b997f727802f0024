"""Hugging Face classifiers, as judges and as scorers. They run on PyTorch, which is an optional extra."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.digests import digest
from jaxctrl.io.tables import simple_name
from jaxctrl.models import folder as model_folder

NEEDS_TORCH = "Hugging Face classifiers need PyTorch: run `pip install torch`."

_HYPOTHESIS = "This text is about {}."
_BATCHES = {"cpu": 8, "cuda": 64}
_LONGEST = 512


class Verdict(NamedTuple):
    """The label's probability, and whether that is the classifier's answer. A regression has only a score."""

    probability: float
    passed: bool | None


def has_torch() -> bool:
    """Tells whether PyTorch is installed."""
    return importlib.util.find_spec("torch") is not None


class Classifier:
    """A sequence classifier. An entailment model also takes any topic as a label.

    Of a text that is too long it reads the start, unless it `keeps_end`.
    """

    def __init__(self, name: str, keeps_end: bool = False) -> None:
        require(has_torch(), NEEDS_TORCH)
        import torch
        from transformers import AutoModelForSequenceClassification

        folder = model_folder.locate(name, formats=model_folder.PYTORCH_WEIGHTS)
        self._tokenizer = model_folder.read_tokenizer(folder)
        self._tokenizer.padding_side = "right"  # On the left, padding would move a text's positions.
        self._tokenizer.truncation_side = "left" if keeps_end else "right"
        try:
            model, loading = AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True)
        except Exception as error:  # transformers has no error class of its own.
            raise JaxctrlError(
                f"Cannot load {name} as a classifier ({type(error).__name__}). Choose another."
            ) from None
        require(not loading["missing_keys"], f"{name} has no trained classifier. Choose a fine-tuned model.")
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self.name = name
        self._labels = {simple_name(label): at for at, label in model.config.id2label.items()}
        # RoBERTa counts its positions from after the padding's id.
        padding = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
        positions = getattr(model.config, "max_position_embeddings", _LONGEST) - (0 if padding is None else padding + 1)
        self._longest = min(self._tokenizer.model_max_length, positions)

    @property
    def is_regression(self) -> bool:
        """Whether it gives a score, and no verdict."""
        return self._model.config.problem_type == "regression"

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of its weights and labels."""
        return digest(self._model.state_dict(), self._labels)

    def check(self, label: str) -> None:
        require(
            simple_name(label) in self._labels or "entailment" in self._labels,
            f"{self.name} has no label {label!r}. Choose from: {', '.join(self._labels)}.",
        )

    def too_long(self, texts: Sequence[str]) -> int:
        """Counts the texts of which it reads only a part."""
        return sum(len(ids) > self._longest for ids in self._tokenizer(list(texts), verbose=False)["input_ids"])

    @property
    def labels(self) -> list[str]:
        """Its labels, in order."""
        return list(self._labels)

    def __call__(self, texts: Sequence[str], label: str, on_batch: Callable[[int], None]) -> list[Verdict]:
        self.check(label)
        if simple_name(label) in self._labels:
            return self.verdicts(self.logits(texts, on_batch), simple_name(label))
        hypotheses = [_HYPOTHESIS.format(label.replace("_", " "))] * len(texts)
        return self.verdicts(self.logits(texts, on_batch, hypotheses), "entailment")

    def logits(self, texts: Sequence[str], on_batch: Callable[[int], None], seconds: Sequence[str] = ()) -> Any:
        """Returns the logits of each text, or with `seconds` of each pair."""
        import torch

        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        rows = torch.zeros(len(texts), len(self._labels))
        # A model that reads each text's last token finds it by the padding id in its own config.
        padding = self._tokenizer.pad_token_id
        can_pad = padding is not None and padding == self._model.config.pad_token_id
        size = _BATCHES[self._model.device.type] if can_pad else 1
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            pairs = [[side[index] for index in chosen] for side in (texts, seconds) if side]
            inputs = self._tokenizer(
                *pairs,
                padding=size > 1,
                truncation="longest_first",
                max_length=self._longest,
                return_tensors="pt",
                split_special_tokens=True,
            )
            with torch.inference_mode():
                logits = self._model(**inputs.to(self._model.device)).logits.float().cpu()
            rows[chosen] = logits
            on_batch(len(chosen))
        return rows

    def verdicts(self, logits: Any, label: str) -> list[Verdict]:
        """Turns logits into a verdict on one label for each text."""
        index = self._labels[label]
        if self.is_regression:
            return [Verdict(score, None) for score in logits[:, index].tolist()]
        if label == "entailment" and "contradiction" in self._labels:
            logits = logits[:, [self._labels["contradiction"], index]]
            index = 1
        elif logits.shape[1] == 1 or self._model.config.problem_type == "multi_label_classification":
            return [Verdict(probability, probability > 0.5) for probability in logits[:, index].sigmoid().tolist()]
        return list(map(Verdict, logits.softmax(-1)[:, index].tolist(), (logits.argmax(-1) == index).tolist()))
