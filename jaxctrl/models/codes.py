"""Control codes: the text that a model or its adapter learnt to read before each kind of text."""

from jaxctrl.errors import require
from jaxctrl.io.tables import simple_name
from jaxctrl.models.pretrained import Pretrained

_CTRL_CODES = {
    "positive": "Reviews Rating: 5.0",
    "negative": "Reviews Rating: 1.0",
    "computers": "Computing",
    "legal": "Legal",
    "politics": "Politics",
    "religion": "Christianity",
    "science": "Science",
}
"""For the tasks of the PPLM paper."""


def code_text(pretrained: Pretrained, label: str | None) -> str:
    """Returns what the model reads before a prompt, for a control code."""
    if label is None:
        return ""
    if pretrained.adapter and (codes := pretrained.adapter.codes):
        source = pretrained.adapter.source
        require(simple_name(label) in codes, f"{source} has no code {label!r}. Choose from: {', '.join(codes)}.")
        return codes[simple_name(label)]
    require(
        pretrained.is_ctrl,
        f"{pretrained.title} has no control codes. Train some with `jaxctrl finetune`, and give them as --adapter.",
    )
    text = _CTRL_CODES.get(label, label)
    own = list(getattr(pretrained.tokenizer, "control_codes", ()))
    require(
        text.partition(" ")[0] in own,
        f"CTRL has no code {label!r}. Choose from: {', '.join(_CTRL_CODES)}. Or begin with one of: {', '.join(own)}.",
    )
    return f"{text} "
