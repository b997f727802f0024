"""The kinds of target, by the option that takes each."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.support.sources import exists, listed
from jaxctrl.support.tensor_files import is_safetensors
from jaxctrl.support.text import read_bytes
from jaxctrl.targets.contract import Target, split_weight
from jaxctrl.targets.guide_file import guide_names
from jaxctrl.targets.guide_label import GuideLabel
from jaxctrl.targets.head_class import HeadClass, is_loaded_head
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.targets.topic import Topic


def _avoided(spec: Any, prefer_paper: bool) -> Target:
    if isinstance(spec, Attribute):
        return dataclasses.replace(OwnAttribute.parse(spec), avoided=True)
    typed = "" if is_loaded_head(spec) or exists(split_weight(spec)[0]) else spec
    option = "words" if "," in typed else "heads" if ":" in typed or is_loaded_head(spec) else "topics"
    return dataclasses.replace(KINDS[option](spec, prefer_paper), option="avoid", avoided=True)


def _guide(spec: Any, prefer_paper: bool) -> Target:
    source = split_weight(spec)[0]
    has_label = ":" in source and not exists(source) and not source.endswith(",")
    if has_label or source in guide_names() or (exists(source) and is_safetensors(read_bytes(Path(source)))):
        return GuideLabel.parse(spec)
    topic = Topic.typed(spec) if "," in source and not exists(source) else Topic.parse(spec, prefer_paper)
    return dataclasses.replace(topic, option="guides", is_guide=True)


KINDS: dict[str, Callable[[Any, bool], Target]] = {
    "topics": Topic.parse,
    "words": Topic.typed,
    "heads": HeadClass.parse,
    "guides": _guide,
    "avoid": _avoided,
    "attributes": OwnAttribute.parse,
}
"""Each reads one value of its option. With `prefer_paper`, a plain name means the PPLM paper's list or head."""


def listed_targets(given: Any) -> list[Any]:
    """A head with its class is a tuple, but one target."""
    return [given] if is_loaded_head(given) else listed(given or ())


def parse_targets(options: Mapping[str, Any], prefer_paper: bool = False) -> list[Target]:
    """Bags come first. A job's hash depends on that order."""
    targets = [KINDS[option](spec, prefer_paper) for option in KINDS for spec in listed_targets(options.get(option))]
    return sorted(targets, key=lambda target: not target.is_lexical)
