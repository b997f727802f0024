"""A request: a prompt, with its targets, its method, its constraint and its settings."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from jaxctrl.constraints.rules import Rules
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop
from jaxctrl.core.decoding.state import Prompts
from jaxctrl.errors import JaxctrlError, LackError
from jaxctrl.evaluation.metrics.frontiers import ranking_nats
from jaxctrl.io.digests import digest
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.requests.options import DEFAULTS, Settings
from jaxctrl.requests.prompts import Prompt
from jaxctrl.runtime import sharing
from jaxctrl.targets.kinds import as_options
from jaxctrl.targets.objective import Objective
from jaxctrl.targets.own import OwnAttribute
from jaxctrl.version import __version__

MOST_ALTERNATIVES = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Config:
    """All of a request but its prompt. Requests with the same options share one.

    Attributes:
        given: The options that it was made from.
        set_by_row: The names of those that are the request's own.
        has_own_bans: It bans more than the whole run does.
        wants_scores: Without it, texts are only scored for ranking and particles, which spares a head its reading.
    """

    objective: Objective
    method: MethodKind
    rules: Rules
    settings: Settings
    given: Mapping[str, Any]
    set_by_row: frozenset[str]
    has_own_bans: bool
    wants_scores: bool

    @property
    def pretrained(self) -> Pretrained:
        return self.objective.reader.pretrained

    @property
    def particles(self) -> int:
        return self.settings.steering["particles"] or 1

    @property
    def measures_kl(self) -> bool:
        return self.settings.output["log_probs"] or self.settings.steering["budget"] is not None

    @property
    def is_chosen(self) -> bool:
        """Whether a sample is one of several that compete, as particles or in a ranking."""
        return self.particles > 1 or self.settings.output["keep"] not in (None, self.settings.output["samples"])

    @property
    def ranking_nats(self) -> float:
        samples = self.settings.output["samples"]
        return ranking_nats(samples, self.settings.output["keep"] or samples)

    @property
    def reads_unsteered(self) -> bool:
        """Whether `kl` takes a pass of its own. An adapter, a control code and what is asked count as steering."""
        is_changed = self.pretrained.adapter or self.settings.prompting["code"] or self.settings.prompting["ask"]
        return self.measures_kl and bool(is_changed or not self.method.knows_unsteered)

    @property
    def cut(self) -> int:
        """How many candidates the steering keeps for each token; 0 for all."""
        objective = self.objective
        method = self.method
        reweighs = objective.guide or objective.experts or (objective.descriptions and not method.absorbs_descriptions)
        of_guides = self.settings.guides["guide_candidates"] if method.steers and reweighs else 0
        return min(filter(None, (of_guides, method.cut(objective, self.settings.method))), default=0)

    def room_after(self, prompt: Prompt) -> int:
        ahead = self.method.positions_ahead(self.objective, self.settings.method)
        return self.pretrained.model.context - prompt.positions - ahead

    @functools.cached_property
    def scorer(self) -> Attribute | None:
        """The attribute that scores the texts, if there is one that can."""
        is_ranked = self.settings.output["keep"] is not None
        if not (self.wants_scores or is_ranked or self.particles > 1):
            return None
        try:
            if (scorer := self.objective.scorer) is None:
                raise LackError("Ranking needs something to aim at. Add a topic, a head, a scorer or an attribute.")
            if self._own_attributes:
                texts = Prompts.pad([[0]])
                attribute = sharing.joined(*sharing.split(scorer))
                jax.eval_shape(loop.score_texts, self.pretrained.model, attribute, texts, texts.lengths)
        except LackError as error:
            if is_ranked and not self.objective.text_scorers:
                raise JaxctrlError(str(error)) from None
            return None
        return scorer

    @functools.cached_property
    def scores_by_hidden_states(self) -> bool:
        """Never for a user's attribute, whose score may be too slow to take at every step."""
        scorer = None if self._own_attributes else self.scorer
        return scorer is not None and not sharing.joined(*sharing.split(scorer)).is_lexical

    @functools.cached_property
    def code(self) -> str:
        """A hash of the code of a user's objects, which JAX would not trace again after a change."""
        own = (*self._own_attributes, self.method.contents())
        return digest([type(node) for part in own for node in _nodes(part)])

    @functools.cached_property
    def recorded(self) -> dict[str, Any]:
        """The options that give these samples again."""
        adapter = self.pretrained.adapter
        rules = {name: self.given.get(name, []) for name in ("require", "ban", "stop")}
        whole = {"whole_sentences": self.rules.whole_sentences, "adapter": adapter and adapter.source}
        whole |= {"inflect": self.given.get("inflect", False), "in_order": self.rules.in_order}
        shaped = {shape.option: shape.recorded} if (shape := self.rules.shape) else {}
        return DEFAULTS | self.settings.flat() | as_options(self.objective.targets) | rules | whole | shaped

    @functools.cached_property
    def origin(self) -> dict[str, Any]:
        """What each sample records. `contents` is a hash of what names do not tell, and `job` of that and the rest."""
        pretrained = self.pretrained
        template = self.settings.prompting["chat"] and pretrained.tokenizer.chat_template
        of_model = pretrained.fingerprint, pretrained.vocabulary_hash, template
        contents = digest(of_model, self.objective.digest, self.method.contents(), self.rules.banned)
        about = {
            "settings": self.recorded,
            "model": pretrained.name,
            "backend": pretrained.backend,
            "dtype": pretrained.dtype,
        }
        return {"job": digest(contents, about), "contents": contents, **about, "version": __version__}

    @property
    def _own_attributes(self) -> list[Attribute]:
        return [target.given for target in self.objective.targets if isinstance(target, OwnAttribute)]


def _nodes(tree: Any) -> list[Any]:
    children = jax.tree.leaves(tree, lambda part: part is not tree)
    return [tree, *(node for child in children if child is not tree for node in _nodes(child))]


class Request(NamedTuple):
    """With the seed, `index` decides its draws. `fields` go into its samples, each of up to `length` new tokens.

    Given a number of `alternatives`, which may be 0, its pieces have their `tokens`.
    """

    config: Config
    prompt: Prompt
    index: int  # type: ignore[assignment]
    length: int
    fields: Mapping[str, Any]
    name: str = ""
    alternatives: int | None = None

    @property
    def room(self) -> int:
        """The most new tokens that fit the model's context."""
        return self.config.room_after(self.prompt)

    @property
    def samples(self) -> int:
        return self.config.settings.output["samples"]
