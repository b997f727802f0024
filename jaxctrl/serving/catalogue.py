"""The names by which requests reach files and models. A request can reach no other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxctrl.errors import require
from jaxctrl.io.sources import exists, listed
from jaxctrl.serving.limits import allow
from jaxctrl.settings import Values
from jaxctrl.targets.guides.file import guide_names, load_guide
from jaxctrl.targets.heads.loading import is_named_head
from jaxctrl.targets.kinds import parse_avoided
from jaxctrl.targets.signals import Signal
from jaxctrl.targets.words.lists import is_named_list, topic_names

_SPEC = re.compile(r"(?P<name>[^:@]+)(?P<label>:[\w -]+)?(?P<weight>@[\d.]+)?")
_ALSO_TAKES = {"guides": ("topics",), "avoid": ("topics", "heads", "guides", "vectors")}
_ON_THE_HUB = ("scorer", "adapter")

OPTIONS = ("topics", "heads", "guides", "avoid", "vectors", *_ON_THE_HUB)


def name_of(source: str) -> str:
    """Returns what requests call a file, a folder or a name on the hub."""
    if not exists(source):
        return source
    return Path(source).stem if Path(source).is_file() else Path(source).resolve().name


class Catalogue:
    """The built-in topics and guides, and what is `offered` for each option. A file goes by its stem."""

    def __init__(self, offered: Mapping[str, Sequence[str]]) -> None:
        self._sources: dict[str, dict[str, str]] = {option: {} for option in OPTIONS}
        self._sources["topics"] |= {name: name for name in topic_names()}
        for name in guide_names():
            self._sources["guides"] |= {name: name} | {label: f"{name}:{label}" for label in load_guide(name).labels}
        self._offered = offered
        for option, sources in offered.items():
            for source in sources:
                is_named = option in _ON_THE_HUB or is_named_head(source) or is_named_list(source)
                require(exists(source) or is_named, f"There is no file {source}. Give it without a label or a weight.")
                name = name_of(source)
                whole = str(Path(source).resolve()) if exists(source) else source
                require(_SPEC.fullmatch(name) and name == re.split("[:@]", name)[0], f"Give {source} with no : or @.")
                is_free = self._sources[option].setdefault(name, whole) == whole
                require(is_free, f"Two of the {option} would be called {name}. Rename {source}.")

    def names(self) -> dict[str, list[str]]:
        """Returns what each option offers."""
        return {option: list(sources) for option, sources in self._sources.items() if option != "avoid"}

    def offers(self) -> Iterator[Values]:
        """Yields, for each file that was offered, the options of a request that would use it."""
        for option, sources in self._offered.items():
            for source in sources:
                whole = self._sources[option][name_of(source)]
                if option == "guides":
                    yield {option: f"{whole}:{load_guide(whole).labels[0]}"}
                elif option == "heads" and exists(source):
                    yield {option: f"{whole}:0"}
                elif option in ("topics", "vectors", "adapter"):
                    yield {option: whole}

    def labels(self) -> list[str]:
        """Returns each guide with each of its labels."""
        guides = {name: source for name, source in self._sources["guides"].items() if name_of(source) == name}
        return [f"{name}:{label}" for name, source in guides.items() for label in load_guide(source).labels]

    def resolved(self, options: Mapping[str, object]) -> Values:
        """Returns the options, with a source in the place of each name."""
        found = {own: [self._source(own, spec) for spec in listed(options[own])] for own in OPTIONS if own in options}
        return {**options, **found} | ({"adapter": found["adapter"][0]} if "adapter" in found else {})

    def without_paths(self, message: str) -> str:
        """Puts names in the place of the server's paths in a message."""
        for sources in self._sources.values():
            for name, source in sources.items():
                message = message.replace(source, name) if Path(source).is_absolute() else message
        return message

    def _source(self, option: str, spec: str) -> str:
        kinds = (*_ALSO_TAKES.get(option, ()), option)
        sources = {name: own for kind in kinds for name, own in self._sources[kind].items()}
        match = _SPEC.fullmatch(spec)
        is_bare = match and match["name"] == spec
        allow(
            match and match["name"] in sources and (is_bare or option != "adapter"),
            f"This server offers no {spec!r:.80} for {option}. It has: {', '.join(sources) or 'none'}.",
            option,
        )
        assert match is not None
        source = sources[match["name"]] + spec[match.end("name") :]
        if option == "avoid" and match["name"] not in self._sources["heads"]:  # A head might be trained on first use.
            target = parse_avoided(source)
            allow(
                target.is_lexical or Signal.LOSS not in target.signals,
                f"This server offers no head for {spec!r:.80}. Avoid a guide's label instead.",
                option,
            )
        return source
