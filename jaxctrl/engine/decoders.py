"""Builds the arrays of a request's row. Each part of its spec gives one part of its `Decoder`."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.matching import is_in_word
from jaxctrl.constraints.padding import is_large
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding.budget import Budget
from jaxctrl.core.decoding.constraint import Constraint
from jaxctrl.core.decoding.divergence import WithUnsteered
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.decoding.state import Decoder, Prompts
from jaxctrl.core.methods.contract import Method
from jaxctrl.core.methods.contrast import OtherPrompts
from jaxctrl.core.methods.guided import Guided
from jaxctrl.core.numerics import round_up
from jaxctrl.errors import LackError, require
from jaxctrl.models import spelling
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import length_bucket
from jaxctrl.requests.logit_bias import bias_of_tokens
from jaxctrl.requests.request import MOST_ALTERNATIVES, Request
from jaxctrl.requests.spec import Spec
from jaxctrl.runtime.sharing import joined, shared, split
from jaxctrl.targets.copying import copied_tokens
from jaxctrl.targets.objective import Objective
from jaxctrl.targets.signals import REWEIGHING, STEERING, Signal

_TOP_K_BUCKETS = (16, 64, 256, 1024)
_ALTERNATIVES = (0, 5, MOST_ALTERNATIVES)
_SHORTEST_PROMPT = 16
_LONGER_TOKENS = 256
_LOG_CUT_WORD = math.log(1e-3)
"""The chance that a user ends a prompt in the middle of a word."""

_NO_TOKEN = -1


class HealingCandidates(NamedTuple):
    """A prompt's last token and the commonest longer ones, and the log of the weight of each."""

    tokens: Int[np.ndarray, "1 count"]
    log_weights: Float[np.ndarray, "1 count"]


def decoder_of(
    request: Request, objective: Objective, constraint: Constraint | None, scorer: Attribute | None
) -> Decoder:
    """Builds the decoder for one row, with the parts that rows share marked."""
    spec = request.spec
    method = _with_unsteered(_method(request, objective), request)
    reports_scores = scorer is not None and joined(*split(method)).gives_hidden and scores_by_hidden_states(spec)
    return Decoder(
        method=method,
        sampler=_sampler(request),
        constraint=constraint,
        attribute=scorer if spec.particles > 1 or reports_scores else None,
        strength=spec.abs_strength,
        budget=budget_of(spec, scorer),
        particles=spec.particles,
        measures_kl=spec.measures_kl,
        keeps_variety=constraint is not None and bool(spec.offering(Signal.TEXT_SCORE)),
        reports_scores=reports_scores,
        alternatives=next(bucket for bucket in _ALTERNATIVES if bucket >= (request.alternatives or 0)),
    )


def scorer_of(spec: Spec, objective: Objective, wants_scores: bool) -> Attribute | None:
    """Returns the attribute that scores the texts, if one is needed and there is one that can."""
    is_ranked = spec.keep is not None
    if not (wants_scores or is_ranked or spec.particles > 1):
        return None
    if not isinstance(objective.score, LackError):
        return objective.score
    require(not is_ranked or spec.offering(Signal.TEXT_SCORE), str(objective.score))
    return None


def scores_by_hidden_states(spec: Spec) -> bool:
    """Tells whether to score at each step, which spares reading the finished text. A user's score may be too slow."""
    scoring = [use.target for use in spec.offering(Signal.SCORE)]
    return not spec.users_attributes and any(target.reads_hidden_states or not target.is_lexical for target in scoring)


def budget_of(spec: Spec, scorer: Attribute | None) -> Budget | None:
    """Pays for ranking first. Choosing among particles buys most for a nat, so up to half the rest is kept for it."""
    if spec.budget is None:
        return None
    nats = spec.budget - spec.ranking_nats
    is_scored = scorer is not None or bool(spec.offering(Signal.TEXT_SCORE))
    for_choice = min(math.log(spec.particles), nats / 2) if is_scored else 0.0
    return Budget(nats, for_choice, spec.is_chosen)


def constraint_of(request: Request, compiler: Compiler) -> Constraint:
    """Builds the tables of the rules. The bans of the whole run are shared, and so is a large shape's automaton."""
    spec = request.spec
    constraint = compiler.compile_within(request.length, spec.rules, request.prompt.context)
    if constraint.bans is not None and not spec.has_own_bans:
        constraint = constraint.replace(bans=shared(constraint.bans))
    if spec.rules.shape and is_large(constraint.automata):
        constraint = constraint.replace(automata=shared(constraint.automata), intents=shared(constraint.intents))
    return constraint.replace(is_boundary=shared(constraint.is_boundary), kinds=shared(constraint.kinds))


def padded(token_ids: list[int], width: int = 0) -> Prompts:
    """Pads one text to a width, or else to one of a few. The arrays stay on the host."""
    tokens = np.zeros((1, width or length_bucket(round_up(len(token_ids), _SHORTEST_PROMPT))), np.int32)
    tokens[0, : len(token_ids)] = token_ids
    return Prompts._make((tokens, np.array([len(token_ids)], np.int32)))


def healing_candidates(request: Request) -> HealingCandidates:
    """Lists the tokens that the model may find likelier than the prompt's last."""
    tokens = np.zeros((1, _LONGER_TOKENS), np.int32)
    log_weights = np.full((1, _LONGER_TOKENS), -np.inf, np.float32)
    if end := request.prompt.if_cut_short:
        last = request.prompt.token_ids[-1]
        longer = [token for token in spelling.beginning_with(request.spec.pretrained, end.spelling) if token != last]
        longer = longer[: _LONGER_TOKENS - 1]
        tokens[0, : len(longer) + 1] = [last, *longer]
        log_weights[0, 1 : len(longer) + 1] = _LOG_CUT_WORD if is_in_word(end.text[-1]) else 0.0
    return HealingCandidates(tokens, log_weights)


def _method(request: Request, objective: Objective) -> Method:
    """Builds the method, wrapped in `Guided` if there are token weights or a contrast."""
    spec = request.spec
    method = spec.kind.build(spec, objective)
    if not spec.taking(REWEIGHING):
        return method

    wanted_ids, unwanted_ids = request.prompt.contrasted
    wanted_model, unwanted_model = spec.experts or (None, None)
    wanted_text, _ = spec.lead_ins or ("", "")
    has_only_weights = spec.taking(STEERING) == spec.taking(Signal.WEIGHTS)
    return Guided(
        objective.token_weights,
        strength=spec.abs_strength,
        method=method,
        candidates=spec.guide_candidates,
        like=_other_prompt(wanted_ids, wanted_model),
        unlike=_other_prompt(unwanted_ids, unwanted_model),
        described=_mask(spec.pretrained, copied_tokens(spec.reader, wanted_text)) if wanted_text else None,
        eases=spec.reads_hidden_states and has_only_weights,
    )


def _with_unsteered(method: Method, request: Request) -> Method:
    """Adds the unsteered model's pass, where `kl` needs one of its own."""
    adapter = request.spec.pretrained.adapter
    unsteered = _other_prompt(request.prompt.unsteered, adapter.base if adapter else None)
    return method if unsteered is None else WithUnsteered(method, unsteered)


def _other_prompt(token_ids: list[int] | None, reader: Pretrained | None) -> OtherPrompts | None:
    if not token_ids:
        return None
    return OtherPrompts(*padded(token_ids), model=shared(reader.model) if reader else None)


def _sampler(request: Request) -> Sampler:
    """Builds the sampler.

    With a top-k, top-p and min-p cost little, so they are always compiled in, and requests share a batch.
    """
    spec = request.spec
    pretrained = spec.pretrained
    top_k = spec.top_k
    if top_k and spec.sampling_temperature == 0:  # A beam needs a candidate for each particle.
        top_k = max(top_k, spec.particles)

    allowed_first = pretrained.has_text
    if healing := request.prompt.healing:
        allowed_first = _mask(pretrained, spelling.beginning_with(pretrained, healing.spelling))
    has_logit_penalty = spec.logit_penalty != 1
    count_penalties = (spec.presence_penalty, spec.frequency_penalty)
    return Sampler(
        temperature=spec.sampling_temperature,
        top_k=top_k and next((bucket for bucket in _TOP_K_BUCKETS if bucket >= top_k), top_k),
        row_top_k=top_k or None,
        top_p=spec.top_p if top_k or spec.top_p < 1 else None,
        min_p=spec.min_p if top_k or spec.min_p else None,
        logit_penalty=spec.logit_penalty if has_logit_penalty else None,
        first_token=request.prompt.token_ids[0] if has_logit_penalty else None,
        repetition_penalty=spec.repetition_penalty,
        count_penalties=count_penalties if any(count_penalties) else None,
        unpenalised=_mask(pretrained, _prompts_own_tokens(request)) if spec.chat else None,
        logit_bias=bias_of_tokens(spec.logit_bias, pretrained)[None] if spec.logit_bias else None,
        stop_tokens=tuple(end if spec.stop_at_end else _NO_TOKEN for end in pretrained.end_tokens),
        length=request.length,
        min_length=spec.min_length,
        allowed=None if pretrained.has_text.all() else shared(pretrained.has_text),
        allowed_first=allowed_first,
    )


def _prompts_own_tokens(request: Request) -> list[int]:
    """Returns the tokens with which a reply would copy from its prompt: at the start of a line, or after a space."""
    pretrained = request.spec.pretrained
    tokens = list(request.prompt.token_ids)
    for word in set(pretrained.decode(tokens).split()):
        tokens += pretrained.tokenize(word) + pretrained.word_tokens(word)
    return tokens


def _mask(pretrained: Pretrained, tokens: Iterable[int]) -> Bool[np.ndarray, "1 vocab"]:
    mask = np.zeros((1, pretrained.model.vocab_size), bool)
    mask[0, [token for token in tokens if token < mask.size]] = True
    return mask
