"""From a request to the arrays of its row."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.matching import is_in_word
from jaxctrl.constraints.rules import Rules
from jaxctrl.core.decoding.budget import Budget
from jaxctrl.core.decoding.constraint import Constraint
from jaxctrl.core.decoding.divergence import WithUnsteered
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.decoding.state import Decoder, Prompts
from jaxctrl.core.methods.contract import Method
from jaxctrl.core.methods.contrast import OtherPrompts
from jaxctrl.core.methods.guided import Guided
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import length_bucket
from jaxctrl.requests.logit_bias import bias_of_tokens
from jaxctrl.requests.spec import MOST_ALTERNATIVES, Config, Request
from jaxctrl.runtime.sharing import shared
from jaxctrl.targets.description import described_words

_TOP_K_BUCKETS = (16, 64, 256, 1024)
_ALTERNATIVES = (0, 5, MOST_ALTERNATIVES)
_SHORTEST_PROMPT = 16
_LONGER_TOKENS = 256
_LOG_CUT_WORD = math.log(1e-3)
"""The chance that a user ends a prompt in the middle of a word."""

_NO_TOKEN = -1


class Doubt(NamedTuple):
    """A prompt's last token and the commonest longer ones, and the log of the weight of each."""

    tokens: Int[np.ndarray, "1 count"]
    log_weights: Float[np.ndarray, "1 count"]


def decoder_of(request: Request, compiler: Callable[[], Compiler]) -> Decoder:
    """For one row, with the parts that rows share marked."""
    config = request.config
    method = _measured(_method(request), request)
    # Where the hidden states are at hand, scoring as it goes spares reading the finished text again.
    reports_scores = config.scores_by_hidden_states and method.gives_hidden
    return Decoder(
        method=method,
        sampler=_sampler(request),
        constraint=None if config.rules == Rules() else _constraint(request, compiler()),
        attribute=config.scorer if config.particles > 1 or reports_scores else None,
        strength=abs(config.settings.steering["strength"]),
        budget=budget_of(config),
        particles=config.particles,
        measures_kl=config.measures_kl,
        keeps_variety=config.rules != Rules() and bool(config.objective.text_scorers),
        reports_scores=reports_scores,
        alternatives=next((bucket for bucket in _ALTERNATIVES if bucket >= (request.alternatives or 0)), 0),
    )


def budget_of(config: Config) -> Budget | None:
    """Ranking is paid for first. Choosing among particles buys most for a nat, so up to half is kept for it."""
    if (nats := config.settings.steering["budget"]) is None:
        return None
    nats -= config.ranking_nats
    is_scored = config.particles > 1 and bool(config.scorer or config.objective.text_scorers)
    return Budget(nats, min(math.log(config.particles), nats / 2) * is_scored, config.is_chosen)


def padded(token_ids: list[int]) -> Any:
    """One text, whose width is one of a few."""
    tokens = np.zeros((1, length_bucket(-(-len(token_ids) // _SHORTEST_PROMPT) * _SHORTEST_PROMPT)), np.int32)
    tokens[0, : len(token_ids)] = token_ids
    arrays: Any = tokens, np.array([len(token_ids)], np.int32)
    return Prompts(*arrays)


def doubt_of(request: Request) -> Doubt:
    doubt = Doubt(np.zeros((1, _LONGER_TOKENS), np.int32), np.full((1, _LONGER_TOKENS), -np.inf, np.float32))
    healing = request.prompt.doubtful
    last = request.prompt.token_ids[-1]
    if healing:
        longer = [token for token in healing.tokens if token != last][: _LONGER_TOKENS - 1]
        doubt.tokens[0, : len(longer) + 1] = last, *longer
        doubt.log_weights[0, 1 : len(longer) + 1] = _LOG_CUT_WORD * is_in_word(healing.text[-1])
    return doubt


def _method(request: Request) -> Method:
    """With the targets that reweigh round it."""
    objective = request.config.objective
    kind = request.config.method
    settings = request.config.settings
    strength = settings.steering["strength"]
    sides = request.prompt.contrasted
    method = kind.build(objective, settings.method, strength)
    if objective.has_value or (request.config.measures_kl and not request.config.reads_unsteered):
        method = kind.with_unsteered(method)
    if not kind.steers or not (objective.guide or any(sides)):
        return method
    experts = [shared(expert.model) for expert in objective.experts or ()] or [None, None]
    like, unlike = (_other_prompt(ids, expert) for ids, expert in zip(sides, experts, strict=True))
    wanted = "" if kind.absorbs_descriptions else (objective.descriptions or [""])[0]
    described = _mask(request.config.pretrained, described_words(objective.reader, wanted)) if wanted else None
    candidates = settings.guides["guide_candidates"]
    eases = objective.has_value and objective.has_only_guides
    return Guided(objective.guide, abs(strength), method, candidates, like, unlike, described, eases)


def _measured(method: Method, request: Request) -> Method:
    adapter = request.config.pretrained.adapter
    unsteered = _other_prompt(request.prompt.unsteered, adapter and shared(adapter.base.model))
    return method if unsteered is None else WithUnsteered(method, unsteered)


def _other_prompt(token_ids: list[int] | None, model: Any) -> OtherPrompts | None:
    return OtherPrompts(**padded(token_ids)._asdict(), model=model) if token_ids else None


def _sampler(request: Request) -> Sampler:
    config = request.config
    prompt = request.prompt
    pretrained = request.config.pretrained
    settings = config.settings.sampling
    temperature = 0.0 if settings["greedy"] else settings["temperature"]
    top_k = settings["top_k"] and max(settings["top_k"], config.particles * (temperature == 0))
    biases: Any = settings["logit_bias"]
    return Sampler(
        temperature=temperature,
        top_k=top_k and next((bucket for bucket in _TOP_K_BUCKETS if bucket >= top_k), top_k),
        row_top_k=top_k or None,
        top_p=settings["top_p"] if top_k or settings["top_p"] < 1 else None,
        min_p=settings["min_p"] if top_k or settings["min_p"] else None,
        repetition_penalty=settings["repetition_penalty"],
        unpenalised=_mask(pretrained, _copied(request)) if config.settings.prompting["chat"] else None,
        logit_bias=bias_of_tokens(biases, pretrained)[None] if biases else None,
        stop_tokens=tuple(end if settings["stop_at_end"] else _NO_TOKEN for end in pretrained.end_tokens),
        length=request.length,
        min_length=settings["min_length"],
        allowed=None if pretrained.has_text.all() else shared(pretrained.has_text),
        allowed_first=_mask(pretrained, prompt.healing.tokens) if prompt.healing else pretrained.has_text,
    )


def _copied(request: Request) -> list[int]:
    """The tokens with which a reply would copy from its prompt: at the start of a line, or after a space."""
    pretrained = request.config.pretrained
    ids = request.prompt.token_ids
    words = set(pretrained.decode(ids).split())
    return [*ids, *(token for word in words for token in (*pretrained.tokenize(word), *pretrained.word_tokens(word)))]


def _constraint(request: Request, compiler: Compiler) -> Constraint:
    """Rows that have only the bans of the whole run share their tables, and so do those that have one shape."""
    prompt = request.prompt
    config = request.config
    constraint = compiler.compile_within(request.length, config.rules, prompt.text, prompt.is_open, prompt.healed)
    bans = constraint.bans if config.has_own_bans or constraint.bans is None else shared(constraint.bans)
    automata = shared(constraint.automata) if config.rules.shape else constraint.automata
    return constraint.replace(automata=automata, bans=bans, is_boundary=shared(constraint.is_boundary))


def _mask(pretrained: Pretrained, tokens: Any) -> Bool[np.ndarray, "1 vocab"]:
    mask = np.zeros((1, pretrained.model.vocab_size), bool)
    mask[0, [token for token in tokens if token < mask.size]] = True
    return mask
