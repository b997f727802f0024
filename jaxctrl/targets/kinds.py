"""The kinds of target, by the option that takes each."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import cast

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.errors import require
from jaxctrl.io.labelled import class_index
from jaxctrl.io.sources import exists, listed, split_label
from jaxctrl.settings import Values
from jaxctrl.targets import paper
from jaxctrl.targets.contract import Target, Use, split_weight
from jaxctrl.targets.description import Description
from jaxctrl.targets.expert import Expert
from jaxctrl.targets.guides.file import guide_names, is_guide, load_guide
from jaxctrl.targets.guides.target import GuideLabel
from jaxctrl.targets.heads.loading import is_named_head
from jaxctrl.targets.heads.target import HeadClass, HeadLike, is_loaded_head
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.targets.text_scorer import TextScorer
from jaxctrl.targets.vectors.file import is_vector
from jaxctrl.targets.vectors.target import StoredVector
from jaxctrl.targets.words.lists import is_named_list
from jaxctrl.targets.words.target import Topic

HEAD_SUFFIX = "-head"
"""`sentiment` names a guide and a head. In `avoid`, this after the name means the head."""


_SENTIMENT_OF_BOTH = re.compile(r"^sentiment(?=:(positive|negative|0|1)(@|$))", re.IGNORECASE)


def parse_guide(typed: str, prefer_paper: bool = False) -> Target:
    """Reads a guide's label, or a list of words."""
    untyped = split_weight(typed)[0]
    source, label = split_label(untyped)
    target: Target
    if "," in untyped and not exists(source):
        target = Topic.typed(typed)
    elif label is not None or is_guide(source):
        target = GuideLabel.parse(typed)
    elif guide := _guide_with_label(source):
        target = GuideLabel.parse(f"{guide}:{typed}")
    else:
        target = Topic.parse(typed, prefer_paper)
    return dataclasses.replace(target, option="guides")


def parse_avoided(given: HeadLike | Attribute, prefer_paper: bool = False) -> Target:
    """Reads any kind of target. What the option `guides` takes means the same here."""
    target: Target
    if isinstance(given, Attribute):
        target = OwnAttribute.parse(given)
    elif is_loaded_head(given):
        target = HeadClass.parse(given)
    else:
        target = _named(cast(str, given), prefer_paper)
    return dataclasses.replace(target, option="avoid", avoided=True)


def _named(typed: str, prefer_paper: bool) -> Target:
    untyped = split_weight(typed)[0]
    source, label = split_label(untyped)
    if is_vector(source):
        return StoredVector.parse(typed)
    if source.endswith(HEAD_SUFFIX) and is_named_head(name := source.removesuffix(HEAD_SUFFIX)):
        return dataclasses.replace(HeadClass.parse(name + typed.removeprefix(source), prefer_paper), source=untyped)
    if label is not None and _means_a_head(source, label, prefer_paper) and (exists(source) or "," not in untyped):
        return HeadClass.parse(typed, prefer_paper)
    return parse_guide(typed, prefer_paper)


def _means_a_head(source: str, label: str, prefer_paper: bool) -> bool:
    if not is_guide(source) or (prefer_paper and source in paper.HEADS):
        return True
    return is_named_head(source) and class_index(load_guide(source).labels, label) is None


def _guide_with_label(label: str) -> str | None:
    """Returns the guide that ships with this label, unless a list of words has that name."""
    if is_named_list(label) or exists(label):
        return None
    names = [name for name in guide_names() if label.lower() in load_guide(name).labels]
    choices = ", ".join(f"{name}:{label}" for name in names)
    require(len(names) < 2, f"{label!r} is a label of several guides. Write one of: {choices}.")
    return names[0] if names else None


KINDS: dict[str, Callable[..., Target]] = {
    "topics": Topic.parse,
    "words": Topic.typed,
    "heads": HeadClass.parse,
    "guides": parse_guide,
    "avoid": parse_avoided,
    "attributes": OwnAttribute.parse,
    "like": lambda text, _: Description.parse(text, "like", avoided=False),
    "unlike": lambda text, _: Description.parse(text, "unlike", avoided=True),
    "expert": lambda folder, _: Expert.parse(folder, "expert", avoided=False),
    "anti_expert": lambda folder, _: Expert.parse(folder, "anti_expert", avoided=True),
    "vectors": StoredVector.parse,
    "scorer": TextScorer.parse,
}
"""Each reads one value of its option, and is told whether a plain name means the PPLM paper's list or head."""

TAKE_ONE = ("like", "unlike", "expert", "anti_expert")


def listed_targets(given: object) -> list[object]:
    """Returns the values of one option. A head with its class is a tuple, but one target."""
    return [given] if is_loaded_head(given) else listed(() if given is None else given)


def parse_target(option: str, given: object, prefer_paper: bool = False) -> Target:
    """Reads one value of an option, with any file that it names."""
    return KINDS[option](given, prefer_paper)


def as_options(uses: Sequence[Use]) -> Values:
    """Returns the options that name these targets."""
    pairs = [use.target.as_option(use.taken) for use in uses]
    options: Values = {}
    for option in KINDS:
        texts = [text for name, text in pairs if name == option]
        options[option] = next(iter(texts), None) if option in TAKE_ONE else texts
    return options


def with_heads_named(avoided: Sequence[str]) -> list[str]:
    """Migrates the option `avoid` from before format 3 of samples and controls, where `sentiment` meant the head."""
    return [_SENTIMENT_OF_BOTH.sub(f"sentiment{HEAD_SUFFIX}", str(typed)) for typed in avoided]
