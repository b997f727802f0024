"""What a request asks of a kind of method.

The commands read the methods' settings before JAX is imported, so each imports its pure part only as it is built.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jaxctrl.errors import require
from jaxctrl.settings import Checked, Values
from jaxctrl.targets.signals import DIRECTIONS, REWEIGHING, Signal

if TYPE_CHECKING:
    from jaxctrl.core.methods.contract import Method
    from jaxctrl.requests.options import CheckedOptions
    from jaxctrl.requests.spec import Spec
    from jaxctrl.targets.contract import Target, Use
    from jaxctrl.targets.objective import Objective


class Situation(NamedTuple):
    """What a method's defaults may depend on. `depth` is the model's number of layers."""

    uses: Sequence["Use"]
    options: "CheckedOptions"
    is_chat: bool
    depth: int


class MethodKind:
    """Names a method, says which signals it takes, and builds it.

    Attributes:
        name: What the option `method` calls it.
        settings: Declares its own settings.
        exclusive: Those of them that any other method refuses.
        takes: The signals that it can steer by. Token weights and contrasts reweigh what it proposes.
        prefers_weights: Of a target that offers a loss, token weights and a direction, it leaves the loss.
        proposes_plainly: Its own proposal is the unsteered model's, which a contrast then needs no pass for.
        knows_unsteered: Its proposals can hold the unsteered distribution, so that `kl` needs no pass of its own.
        takes_gradients: It gains from transposed weights.
    """

    name: str
    settings: type[Checked] = Checked
    exclusive: tuple[str, ...] = ()
    takes: Signal
    prefers_weights = False
    proposes_plainly = False
    knows_unsteered = True
    takes_gradients = False

    @property
    def steers(self) -> bool:
        """Whether it takes any signal. If not, targets only score its samples."""
        return bool(self.takes)

    def take(self, offered: Signal) -> Signal:
        """Returns those of a target's signals that it steers by. No target counts twice."""
        if self.prefers_weights and Signal.WEIGHTS | Signal.DIRECTION in offered:
            offered &= ~Signal.LOSS
        taken = offered & self.takes
        if Signal.LOSS | Signal.WEIGHTS in taken:
            return Signal.LOSS
        if taken & DIRECTIONS:
            return taken & ~(Signal.LOSS | Signal.CONTRAST)
        return taken

    def check(self, uses: Sequence["Use"]) -> None:
        """Refuses targets that it cannot steer by. `uses` has those that offer more than scores."""
        require(uses, "Steering and ranking need something to aim at. Add a topic or a head, or a guide.")
        for use in uses:
            require(use.taken, f"The method {self.name} cannot steer by {use.target.source}. Use --method vector.")

    def own_targets(self) -> list["Target"]:
        """Returns what scores its samples where the user gives no target."""
        return []

    def defaults(self, situation: Situation) -> Values:
        """Returns the settings that it changes, over the declared defaults and any preset."""
        return {}

    def positions_ahead(self, spec: "Spec") -> int:
        """Returns how far it reads past a text's last token. That must fit the context too."""
        return 0

    def cut(self, spec: "Spec") -> int:
        """Returns how many candidates it keeps for each token, or 0 for all."""
        return 0

    def build(self, spec: "Spec", objective: "Objective") -> "Method":
        """Builds the method for one row."""
        raise NotImplementedError

    def users_method(self) -> "Method | None":
        """Returns the user's own object behind it, which a file of samples knows it by."""
        return None


class ByLoss(MethodKind):
    """A method that steers by a loss, and leaves guides and descriptions to reweigh what it proposes."""

    takes = Signal.LOSS | REWEIGHING

    def check(self, uses: Sequence["Use"]) -> None:
        super().check(uses)
        require(
            any(Signal.LOSS in use.taken for use in uses),
            f"{self.name} steers by topics and heads, not by guides or like. Add one, or leave out the method.",
        )
