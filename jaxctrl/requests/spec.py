"""A request's spec: every setting, decided."""

import functools
import math

import jax
from jaxtyping import PyTree

from jaxctrl.constraints import telling
from jaxctrl.constraints.options import Guarantees, WritersRules
from jaxctrl.constraints.rules import Rules
from jaxctrl.constraints.shapes.shape import SHAPE_OPTIONS
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.methods.by_function import ByFunction
from jaxctrl.io.digests import Digest, digest
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.requests.options import DEFAULTS, Settings
from jaxctrl.settings import Values
from jaxctrl.targets import objective
from jaxctrl.targets.contract import Reader, Use
from jaxctrl.targets.kinds import as_options
from jaxctrl.targets.signals import REWEIGHING, Signal
from jaxctrl.version import __version__


class Spec(Guarantees, WritersRules, Settings):
    """All of a request but its prompt. `make_spec` makes one, and `record` serialises it.

    Each setting of docs/settings.md is an attribute, with the value that applies.

    Attributes:
        pretrained: The model, with any adapter.
        kind: The method, whose name is `method`.
        uses: The targets, fitted to the model, each with the signals that the method takes.
        rules: What must hold in every sample.
        has_own_bans: It bans more than the whole run does.
    """

    pretrained: Pretrained
    kind: MethodKind
    uses: tuple[Use, ...]
    rules: Rules
    has_own_bans: bool

    # These leave nothing open any more.
    method: str
    budget: float | None
    particles: int
    chat: bool
    logit_bias: dict[str, float]

    @property
    def reader(self) -> Reader:
        """How the targets are read."""
        return Reader(self.pretrained, self.chat, self.date, self.phrases, self.count_repeated_words)

    @property
    def told(self) -> str:
        """What the model is told of the rules."""
        return telling.told(self.rules) if self.tell_rules else ""

    @property
    def offered_tools(self) -> list[Values]:
        """The tools that the model is shown."""
        return self.rules.toolkit.offered if self.rules.toolkit else []

    @property
    def abs_strength(self) -> float:
        """The strength less its sign, which has gone into `uses`."""
        return abs(self.strength)

    @property
    def sampling_temperature(self) -> float:
        """The temperature, which is 0 for a greedy request."""
        return 0.0 if self.greedy else self.temperature

    @property
    def measures_kl(self) -> bool:
        """Whether each sample reports its cost."""
        return self.log_probs or self.budget is not None

    @property
    def is_chosen(self) -> bool:
        """Whether a sample is one of several that compete, as particles or in a ranking."""
        return self.particles > 1 or self.keep not in (None, self.samples)

    @property
    def ranking_nats(self) -> float:
        """What keeping the best samples costs."""
        return ranking_nats(self.samples, self.keep or self.samples)

    @property
    def reads_unsteered_prompt(self) -> bool:
        """Whether `kl` takes a pass of its own. An adapter, a control code and what is asked count as steering."""
        is_changed = bool(self.pretrained.adapter or self.code or self.ask)
        return self.measures_kl and (is_changed or not self.kind.knows_unsteered)

    def taking(self, signals: Signal) -> list[Use]:
        """Returns the targets of which the method takes any of these signals."""
        return [use for use in self.uses if use.taken & signals]

    def offering(self, signals: Signal) -> list[Use]:
        """Returns the targets that offer any of these signals."""
        return [use for use in self.uses if use.target.signals & signals]

    @property
    def has_lexical_loss(self) -> bool:
        """Whether every loss that the method takes looks at tokens alone."""
        return all(use.target.is_lexical for use in self.taking(Signal.LOSS))

    @property
    def reads_hidden_states(self) -> bool:
        """Whether a guide needs the unsteered model's hidden states."""
        return any(use.target.reads_hidden_states for use in self.taking(Signal.WEIGHTS))

    @property
    def lead_ins(self) -> tuple[str, str] | None:
        """The descriptions after which each text is read again: the wanted one and the unwanted one."""
        return objective.lead_ins(self.taking(Signal.CONTRAST))

    @property
    def experts(self) -> tuple[Pretrained, Pretrained] | None:
        """The models that read each text again: the wanted one and the unwanted one."""
        return objective.experts(self.taking(Signal.CONTRAST))

    @property
    def wanted_words(self) -> list[str]:
        """The words of the lists that it steers towards."""
        return [word for use in self.uses if not use.is_avoided for word in use.target.listed_words]

    @property
    def cut(self) -> int:
        """How many candidates the steering keeps for each token, or 0 for all."""
        cuts = [self.kind.cut(self), self.guide_candidates if self.taking(REWEIGHING) else 0]
        return min(filter(None, cuts), default=0)

    @property
    def users_attributes(self) -> list[Attribute]:
        """The user's own objects among the targets."""
        return [own for use in self.uses if (own := use.target.users_attribute) is not None]

    @functools.cached_property
    def users_code(self) -> str:
        """A hash of the code of the user's objects, which JAX would not trace again after a change."""
        objects = [*self.users_attributes, self.kind.users_method()]
        nodes = [node for tree in objects for node in _nodes(tree)]
        return digest([node.function if isinstance(node, ByFunction) else type(node) for node in nodes])

    def as_options(self) -> Values:
        """Returns the options with which `generate` makes this spec again."""
        options = {
            name: getattr(self, name, default) for name, default in DEFAULTS.items() if name not in SHAPE_OPTIONS
        }
        options |= as_options(self.uses)
        options["adapter"] = self.pretrained.adapter and self.pretrained.adapter.source
        options |= dict.fromkeys(SHAPE_OPTIONS)
        if shape := self.rules.shape:
            options |= shape.as_options()
        if toolkit := self.rules.toolkit:
            options |= {"tool_choice": toolkit.choice, "parallel_tool_calls": toolkit.is_parallel}
        return {name: options[name] for name in DEFAULTS}

    @functools.cached_property
    def record(self) -> Values:
        """The spec as JSON, which each sample holds. `job` is a hash of all of it."""
        about = {
            "settings": self.as_options(),
            "model": self.pretrained.name,
            "backend": self.pretrained.backend,
            "dtype": self.pretrained.dtype,
        }
        contents = self._contents()
        return {"job": digest(contents, about).short, "contents": contents, **about, "version": __version__}

    def _contents(self) -> Digest:
        """Hashes what the names of the model, the targets and the bans do not tell."""
        pretrained = self.pretrained
        template = self.chat and pretrained.tokenizer.chat_template
        of_model = (pretrained.fingerprint, pretrained.vocabulary_hash, template)
        of_targets = digest(
            [(use.target.contents(), use.target.weight, use.is_avoided, _reweighs(use)) for use in self.uses]
        )
        contents = digest(of_model, of_targets, self.kind.users_method(), self.rules.banned)
        if self.only_words and self.rules.writing:
            contents = digest(contents, sorted(self.rules.writing.only_words))
        return contents.extended(pretrained.end_tokens, self.rules.shape and self.rules.shape.source)


def ranking_nats(samples: int, keep: int) -> float:
    """Bounds the KL of the `keep` best of so many samples from one that is not ranked (Beirami et al. 2024)."""
    nats = math.log(samples / keep)
    return nats - (samples - 1) / samples if keep == 1 else nats


def _reweighs(use: Use) -> bool:
    """Tells whether a target acts through the candidates' weights, or could act through no loss."""
    offered = use.target.signals
    return bool(use.taken & REWEIGHING or (offered & REWEIGHING and Signal.LOSS not in offered))


def _nodes(tree: PyTree) -> list[PyTree]:
    children = jax.tree.leaves(tree, lambda part: part is not tree)
    return [tree, *(node for child in children if child is not tree for node in _nodes(child))]
