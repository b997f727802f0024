"""Makes a command's flags from the declarations of its settings."""

import inspect
import itertools
import textwrap
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import typer
from pydantic.fields import FieldInfo

from jaxctrl.cli.pplm_script.flags import CheckedFlags
from jaxctrl.requests.options import SECTIONS, CheckedOptions
from jaxctrl.serving.limits import Limits
from jaxctrl.settings import Checked, Flag
from jaxctrl.training.finetuning.settings import CheckedSettings

Command = Callable[..., None]

_LIMITS = {"ge": "from", "gt": "above", "le": "up to"}


class Declaration(NamedTuple):
    """A setting as people see it. `takes` is None if it has no flag."""

    spellings: tuple[str, ...]
    takes: Any
    metavar: str | None
    description: str
    default: str
    limits: str
    section: str | None
    is_basic: bool

    @classmethod
    def of(cls, field: FieldInfo, spelling: str, section: str | None = None) -> "Declaration":
        flag = Flag.of(field)
        kind = field.annotation
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kind = typing.get_args(kind)[0]
        choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
        takes = flag.takes if flag.takes is not ... else str if choices else kind
        description = f"{field.description} One of {', '.join(choices)}." if choices else str(field.description)
        default = "" if field.default in (None, ()) else ("off", "on")[field.default] if kind is bool else field.default
        limits = [
            f"{words} {getattr(each, name):,}"
            for name, words in _LIMITS.items()
            for each in field.metadata
            if hasattr(each, name)
        ]
        shown = str(flag.default or default)
        spellings = flag.spellings or (spelling,)
        return cls(spellings, takes, flag.metavar, description, shown, ", ".join(limits), section, flag.is_basic)


def _option(name: str, section: str) -> Declaration:
    field = CheckedOptions.model_fields[name]
    return Declaration.of(field, Flag.of_option(name, field).spellings[0], section)


def _flags_of(settings: type[Checked]) -> dict[str, Declaration]:
    return {name: Declaration.of(field, f"--{name.replace('_', '-')}") for name, field in settings.model_fields.items()}


OPTIONS = {name: _option(name, title) for title, section in SECTIONS.items() for name in section.__annotations__}
FINETUNE_FLAGS = _flags_of(CheckedSettings)
LIMIT_FLAGS = _flags_of(Limits)
SCRIPT_FLAGS = {name: Declaration.of(field, f"--{name}") for name, field in CheckedFlags.model_fields.items()}


def flag_type(declaration: Declaration) -> Any:
    """It stays None unless it is given, so that a preset or a control can fill it in."""
    option = typer.Option(
        *declaration.spellings,
        metavar=declaration.metavar,
        help=declaration.description,
        show_default=declaration.default or False,
        hidden=declaration.section is not None and not declaration.is_basic,
    )
    return Annotated[declaration.takes | None, option]


def _help_all(declarations: Mapping[str, Declaration]) -> inspect.Parameter:
    def show(context: typer.Context, is_wanted: bool) -> None:
        if not is_wanted:
            return
        print(context.get_help())
        for section, own in itertools.groupby(declarations.values(), lambda each: each.section):
            print(f"\n{section}:")
            for each in own:
                print(" ", ", ".join(each.spellings), each.metavar or "")
                print(
                    textwrap.indent(
                        textwrap.fill(each.description + f" Default: {each.default}." * bool(each.default), 74), " " * 6
                    )
                )
        raise typer.Exit

    option = typer.Option("--help-all", callback=show, is_eager=True, help="Show every flag.")
    return inspect.Parameter(
        "help_all", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, option]
    )


def with_flags(declarations: Mapping[str, Declaration], without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command's `**keywords` the flags that the user typed."""
    hints = {name: flag_type(each) for name, each in declarations.items() if each.takes and name not in without}

    def decorate(command: Command) -> Command:
        def flagged(**arguments: Any) -> None:
            arguments.pop("help_all", None)
            command(**{name: value for name, value in arguments.items() if name not in hints or value is not None})

        *own, _ = inspect.signature(command).parameters.values()
        own += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for name, hint in hints.items()
        ]
        if any(each.section and not each.is_basic for each in declarations.values()):
            own.append(_help_all({name: declarations[name] for name in hints}))
        flagged.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        flagged.__name__ = command.__name__
        flagged.__doc__ = command.__doc__
        flagged.__annotations__ = {each.name: each.annotation for each in own}
        return flagged

    return decorate
