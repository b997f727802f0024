"""What generation asks of a kind of method.

The commands read the methods' settings before JAX is imported, so each imports its pure part only as it is built.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypedDict

from jaxctrl.errors import require

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.targets.contract import Target
    from jaxctrl.targets.objective import Objective


class NoSettings(TypedDict, total=False):
    pass


class Situation(NamedTuple):
    """What a method's defaults may depend on. `given` has the options that the user gave."""

    targets: Sequence["Target"]
    given: Mapping[str, Any]
    is_chat: bool
    depth: int


class MethodKind:
    """A subclass names a method, and builds it.

    Attributes:
        settings: The `TypedDict` that declares its own settings.
        exclusive: Those of them that any other method refuses.
        steers: False if it ignores its targets. Otherwise those that reweigh do so on top of it.
        proposes_plainly: Its own proposal is the unsteered model's, which a contrast then needs no pass for.
        absorbs_descriptions: It makes its own use of `like` and `unlike`, which then do not reweigh.
        knows_unsteered: Its proposals can hold the unsteered distribution, so that `kl` needs no pass of its own.
        takes_gradients: It gains from transposed weights.
    """

    name: str
    settings: ClassVar[Any] = NoSettings
    exclusive: ClassVar[tuple[str, ...]] = ()
    steers = knows_unsteered = True
    proposes_plainly = absorbs_descriptions = takes_gradients = False

    def taken(self, targets: Sequence["Target"]) -> list["Target"]:
        """The targets as it uses them. It refuses those that it cannot steer by."""
        require(targets, "Steering and ranking need something to aim at. Add a topic or a head, or a guide.")
        return list(targets)

    def defaults(self, situation: Situation) -> dict[str, Any]:
        """The settings that it changes, over the declared defaults and any preset."""
        return {}

    def positions_ahead(self, objective: "Objective", settings: Any) -> int:
        """How far it reads past a text's last token. That must fit the context too."""
        return 0

    def cut(self, objective: "Objective", settings: Any) -> int:
        """How many candidates it keeps for each token; 0 for all."""
        return 0

    def build(self, objective: "Objective", settings: Any, strength: float) -> "Method":
        """The method for one row. Below a strength of 0, the objective is already turned round."""
        raise NotImplementedError

    def with_unsteered(self, method: "Method") -> "Method":
        """What it built, in a form whose proposals do hold that distribution."""
        return method

    def contents(self) -> Any:
        """What a file of samples knows it by, beside its name."""
        return None


class ByAttribute(MethodKind):
    """A method that steers by an attribute, and leaves guides and descriptions to reweigh what it proposes."""

    def taken(self, targets: Sequence["Target"]) -> list["Target"]:
        require(
            not targets or not all(target.reweighs for target in targets),
            f"{self.name} steers by topics and heads, not by guides or like. Add one, or leave out the method.",
        )
        return super().taken(targets)
