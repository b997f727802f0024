"""Turns options and a model into a spec."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxctrl.constraints.rules import Rules, texts, writing_of
from jaxctrl.constraints.shapes.shape import SHAPE_OPTIONS, Shape, shape_of
from jaxctrl.errors import require
from jaxctrl.io.sources import listed
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests import defaults
from jaxctrl.requests.loader import Loader
from jaxctrl.requests.methods import auto
from jaxctrl.requests.methods.contract import MethodKind
from jaxctrl.requests.methods.table import METHODS, settings_of_others
from jaxctrl.requests.options import ADDED_BY_A_ROW, DEFAULTS, NO_OPTIONS, CheckedOptions, is_at_default
from jaxctrl.requests.presets import PRESETS, SHAPE_DEFAULTS
from jaxctrl.requests.sections import Prompting
from jaxctrl.requests.spec import Spec
from jaxctrl.targets.contract import Reader, Use

_DECIDING_THE_END = ("min_length", "stop_at_end")
_FOR_CHOICES = {"choices", "adapter", "samples", "seed", "length", "greedy", "temperature", *Prompting.model_fields}


class Outline(NamedTuple):
    """What follows from the options alone, before any model is loaded. `options` has the run's and the row's."""

    options: CheckedOptions
    kind: MethodKind
    uses: tuple[Use, ...]
    rules: Rules


def make_spec(
    options: CheckedOptions, pretrained: Pretrained, row: CheckedOptions = NO_OPTIONS, loader: Loader | None = None
) -> Spec:
    """Decides every setting of a request.

    Args:
        options: Those of the whole run.
        pretrained: The model.
        row: The request's own options. They replace the run's, but `require`, `ban` and `stop` add to the run's.
        loader: Reads the files that the options name. Give the same one for each request to read each file once.
    """
    loader = loader or Loader()
    options, kind, uses, rules = outline_of(options, row, loader)
    pretrained = loader.adapted(pretrained, options.adapter)
    settings = defaults.decided(options, kind, uses, rules, pretrained)
    if rules.shape and rules.toolkit:
        require(settings["chat"], "Tools are called in a chat. Choose a chat model, and leave out --no-chat.")
        rules = rules._replace(shape=rules.shape.with_call_format(pretrained.chat_template.call_format))
    reader = Reader(
        pretrained, settings["chat"], settings["date"], settings["phrases"], settings["count_repeated_words"]
    )
    return Spec.model_construct(
        **settings,
        require=options.require,
        ban=options.ban,
        stop=options.stop,
        inflect=options.inflect and bool(rules.required),
        in_order=rules.in_order,
        whole_sentences=rules.whole_sentences,
        count=[str(count) for count in rules.writing.counts] if rules.writing else [],
        starts_with=options.starts_with,
        ends_with=options.ends_with,
        case=options.case,
        only_words=[str(each) for each in listed(options.only_words or ())],
        pretrained=pretrained,
        kind=kind,
        uses=tuple(use._replace(target=use.target.fitted(reader)) for use in uses),
        rules=rules,
        has_own_bans=bool(row.ban),
    )


def outline_of(run: CheckedOptions, row: CheckedOptions, loader: Loader) -> Outline:
    """Reads the targets and the rules, chooses the method, and refuses options that clash."""
    options = _merged(run, row)
    options = options.model_copy(update={"method": loader.method(options.method)})
    rules = _rules(run, row, options, loader)
    targets = loader.targets(options)
    kind = auto.choose(options, targets)
    uses = auto.uses_of(kind, targets, options.strength)
    _refuse_clashes(options, kind, uses)
    if rules.shape:
        _refuse_clashes_with_shape(options, rules.shape)
    if rules.writing:
        unfit = [name for name in _DECIDING_THE_END if not is_at_default(name, getattr(options, name))]
        require(not unfit, f"{' and '.join(unfit)} cannot go with {rules.writing.named}. Leave that out.")
    return Outline(options, kind, uses, rules)


def unused_settings(options: CheckedOptions, kind: MethodKind) -> list[str]:
    """Returns the settings of other methods that are not at their defaults."""
    return [name for name in settings_of_others(kind.name) if not is_at_default(name, getattr(options, name))]


def _merged(run: CheckedOptions, row: CheckedOptions) -> CheckedOptions:
    changes = row.given()
    fixed = ", ".join(changes.keys() - DEFAULTS.keys())
    require(not fixed, f"{fixed} cannot differ from one request to the next. Make another Engine.")
    for name in ADDED_BY_A_ROW:
        changes[name] = texts(name, getattr(run, name)) + texts(name, getattr(row, name))
    if any(changes.get(name) is not None for name in SHAPE_OPTIONS):
        changes = dict.fromkeys(SHAPE_OPTIONS) | changes
    return run.model_copy(update=changes)


def _rules(run: CheckedOptions, row: CheckedOptions, merged: CheckedOptions, loader: Loader) -> Rules:
    """Joins the rules. Only the run's options may name files, since a row may come from a stranger."""
    rules = loader.rules(run).plus(row.require, row.ban, row.stop)._replace(whole_sentences=merged.whole_sentences)
    # The run's `inflect` and `in_order` may be meant for its other prompts.
    wanted = merged if rules.required else row
    rules = rules.as_wanted(wanted.inflect, wanted.in_order)
    has_own_shape = any(getattr(row, name) is not None for name in SHAPE_OPTIONS)
    rules = rules.with_shape(shape_of(merged, reads_files=False) if has_own_shape else loader.shape(merged))
    only_words = loader.only_words(merged, reads_files="only_words" not in row.model_fields_set)
    return rules.with_writing(writing_of(merged.count, merged.starts_with, merged.ends_with, merged.case, only_words))


def _refuse_clashes(options: CheckedOptions, kind: MethodKind, uses: Sequence[Use]) -> None:
    for other in METHODS.values():
        for name in other.exclusive if other is not kind else ():
            require(
                is_at_default(name, getattr(options, name)),
                f"{name} is for the method {other.name}, not {kind.name}. Leave it out.",
            )
    values = DEFAULTS | PRESETS.get(options.preset, {}) | options.given()
    samples = values["samples"]
    require(
        (options.keep or 0) <= samples,
        f"Cannot keep {options.keep} of {samples} samples. Raise samples, or lower keep.",
    )
    needs_a_target = values["keep"] is not None or options.preset not in (None, "paper-ctrl")
    require(uses or not needs_a_target, "Ranking needs something to aim at. Add a topic or a head, or a guide.")
    require(
        options.preset != "paper-ctrl" or options.code, "CTRL needs a control code. Add one, such as --code positive."
    )


def _refuse_clashes_with_shape(options: CheckedOptions, shape: Shape) -> None:
    usual = SHAPE_DEFAULTS[shape.option]
    changed = {
        name
        for name, value in options.given().items()
        if name in DEFAULTS and not is_at_default(name, value) and not (name in usual and value == usual[name])
    }
    if shape.option == "choices":
        unfit = ", ".join(sorted(changed - _FOR_CHOICES) + [name for name in ("preset",) if options.preset])
        require(
            not unfit,
            f"choices takes the model's own probabilities, and no {unfit}. "
            "Leave that out, or give a regex like 'yes|no'.",
        )
    unfit = ", ".join(sorted(changed & set(_DECIDING_THE_END)))
    require(not unfit, f"The option {shape.option} decides where a text ends. Leave out {unfit}.")
