"""The kinds of target, by the option that takes each."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.errors import require
from jaxctrl.io.sources import exists, listed, split_label
from jaxctrl.targets import paper
from jaxctrl.targets.contract import Target, split_weight
from jaxctrl.targets.description import Description
from jaxctrl.targets.expert import Expert
from jaxctrl.targets.guides.file import guide_names, is_guide, load_guide
from jaxctrl.targets.guides.target import GuideLabel
from jaxctrl.targets.heads.loading import is_named_head
from jaxctrl.targets.heads.target import HeadClass, is_loaded_head
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.targets.text_scorer import TextScorer
from jaxctrl.targets.vectors.file import is_vector
from jaxctrl.targets.vectors.target import StoredVector
from jaxctrl.targets.words.lists import is_named_list
from jaxctrl.targets.words.target import Topic


def _inferred(spec: Any, prefer_paper: bool, prefer_guide: bool) -> Target:
    """For an option of several kinds. `sentiment` names a head and a guide, and under a preset so does `toxicity`."""
    if isinstance(spec, Attribute):
        return OwnAttribute.parse(spec)
    if is_loaded_head(spec):
        return HeadClass.parse(spec)
    typed = split_weight(spec)[0]
    source, label = split_label(typed)
    if not exists(source) and "," in typed:
        return Topic.typed(spec)
    if is_vector(source) and not prefer_guide:
        return StoredVector.parse(spec)
    is_head = is_named_head(source) or (prefer_paper and source in paper.HEADS)
    if is_guide(source) and (prefer_guide or not is_head):
        return GuideLabel.parse(spec)
    if label is not None:
        return GuideLabel.parse(spec) if prefer_guide else HeadClass.parse(spec, prefer_paper)
    if not (is_named_list(source) or exists(source)):
        named = [f"{name}:{source}" for name in guide_names() if source.lower() in load_guide(name).labels]
        require(len(named) < 2, f"{source!r} is a label of several guides. Write one of: {', '.join(named)}.")
        if named:
            return GuideLabel.parse(named[0] + spec.removeprefix(typed))
    return Topic.parse(spec, prefer_paper)


KINDS: dict[str, Callable[[Any, bool], Target]] = {
    "topics": Topic.parse,
    "words": Topic.typed,
    "heads": HeadClass.parse,
    "guides": lambda spec, prefer: dataclasses.replace(_inferred(spec, prefer, True), option="guides", reweighs=True),
    "avoid": lambda spec, prefer: dataclasses.replace(_inferred(spec, prefer, False), option="avoid", avoided=True),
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


def listed_targets(given: Any) -> list[Any]:
    """A head with its class is a tuple, but one target."""
    return [given] if is_loaded_head(given) else listed(() if given is None else given)


def parse_targets(options: Mapping[str, Any], prefer_paper: bool = False) -> list[Target]:
    """Lexical ones come first, so that the order of the options compiles nothing."""
    targets = [KINDS[option](spec, prefer_paper) for option in KINDS for spec in listed_targets(options.get(option))]
    return sorted(targets, key=lambda target: not target.is_lexical)


def as_options(targets: Sequence[Target]) -> dict[str, Any]:
    """The options that name the targets."""
    specs = {option: [target.describe() for target in targets if target.option == option] for option in KINDS}
    return {option: next(iter(own), None) if option in TAKE_ONE else own for option, own in specs.items()}
