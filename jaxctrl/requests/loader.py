"""Reads what options name: targets, lists of bans, schemas, adapters and methods of the user's."""

from collections.abc import Callable
from pathlib import Path

from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.rules import Rules, listed_words
from jaxctrl.constraints.shapes.shape import Shape, shape_of
from jaxctrl.core.methods.contract import Method
from jaxctrl.errors import require
from jaxctrl.models.adapters import adapted
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.option_types import AnyMethod, Location
from jaxctrl.requests.methods.own import OwnKind
from jaxctrl.requests.options import CheckedOptions
from jaxctrl.runtime.memo import Memo, Result, key_of
from jaxctrl.targets.contract import Target
from jaxctrl.targets.kinds import KINDS, listed_targets, parse_target

_REMEMBERED = 256
_REMEMBERED_ADAPTERS = 16


class Loader:
    """Reads each of them once, so that requests which name the same share it."""

    def __init__(self) -> None:
        self._read = Memo(_REMEMBERED)
        self._adapters = Memo(_REMEMBERED_ADAPTERS)

    def targets(self, options: CheckedOptions) -> list[Target]:
        """Returns the targets, with the lexical ones first, so that the order of the options compiles nothing."""
        prefer_paper = bool(options.preset)
        targets = [
            self._remembered(parse_target, option, given, prefer_paper)
            for option in KINDS
            for given in listed_targets(getattr(options, option))
        ]
        return sorted(targets, key=lambda target: not target.is_lexical)

    def rules(self, options: CheckedOptions) -> Rules:
        """Returns the required words, the bans and the stops of a run."""
        return self._remembered(Rules.of, options.require, options.ban, options.stop)

    def only_words(self, options: CheckedOptions, reads_files: bool) -> frozenset[str]:
        """Returns every form of the words that a text is kept to."""
        return self._remembered(listed_words, options.only_words, reads_files)

    def shape(self, options: CheckedOptions) -> Shape | None:
        """Returns the shape of a run."""

        def checked() -> Shape | None:
            shape = shape_of(options, reads_files=True)
            if shape and not (shape.choices or shape.has_excerpts):
                shape.expression()
            return shape

        return self._read.get(key_of([getattr(options, name) for name in Shapes.model_fields]), checked)

    def method(self, given: AnyMethod) -> AnyMethod:
        """Gives a user's `Method` or function its kind, and leaves a name as it is."""
        is_users = isinstance(given, Method) or (callable(given) and not isinstance(given, type))
        return self._remembered(OwnKind, given) if is_users else given

    def adapted(self, pretrained: Pretrained, adapter: Location) -> Pretrained:
        """Returns the model with this adapter in the place of any that it has."""
        require(
            adapter is None or (isinstance(adapter, str | Path) and adapter),
            "adapter must be a folder, or a name on the hub.",
        )
        if adapter is None or (pretrained.adapter and pretrained.adapter.source == str(adapter)):
            return pretrained
        return self._adapters.get((pretrained, str(adapter)), lambda: adapted(pretrained, adapter))

    def _remembered(self, read: Callable[..., Result], *arguments: object) -> Result:
        return self._read.get((read, key_of(arguments)), lambda: read(*arguments))
