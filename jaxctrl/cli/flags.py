"""Makes a command's flags from the declarations of its settings."""

import inspect
import itertools
import textwrap
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import typer
from pydantic.fields import FieldInfo

from jaxctrl.cli.pplm_script.flags import ScriptFlags
from jaxctrl.requests.options import SECTIONS
from jaxctrl.serving.limits import Limits
from jaxctrl.settings import Checked, Flag
from jaxctrl.training.finetuning.settings import LikelihoodSettings, PPOSettings, TrainingSettings

Command = Callable[..., None]

_LIMITS = {"ge": "from", "gt": "above", "le": "up to"}
_HELP_WIDTH = 80


class Declaration(NamedTuple):
    """A setting as people see it. `takes` is the flag's type, or None if it has no flag."""

    spellings: tuple[str, ...]
    takes: Any
    metavar: str | None
    description: str
    default: str
    limits: str
    section: str | None
    is_basic: bool

    @classmethod
    def of(cls, field: FieldInfo, spelling: str, section: str | None = None) -> Self:
        """Describes a field, whose flag has this spelling unless it declares others."""
        flag = Flag.of(field)
        kind = field.annotation
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kind = typing.get_args(kind)[0]
        description = str(field.description)
        if typing.get_origin(kind) is Literal:
            description += f" One of {', '.join(typing.get_args(kind))}."
            kind = str
        limits = [
            f"{words} {getattr(note, name):,}"
            for name, words in _LIMITS.items()
            for note in field.metadata
            if hasattr(note, name)
        ]
        return cls(
            spellings=flag.spellings or (spelling,),
            takes=kind if flag.takes is ... else flag.takes,
            metavar=flag.metavar,
            description=description,
            default=flag.default or shown(field.default),
            limits=", ".join(limits),
            section=section,
            is_basic=flag.is_basic,
        )

    @property
    def usage(self) -> str:
        """Its spellings, and what it takes."""
        return f"{', '.join(self.spellings)} {self.metavar or ''}".rstrip()


def shown(default: object) -> str:
    """Writes a default as the help and the reference do."""
    if isinstance(default, bool):
        return "on" if default else "off"
    return "" if default in (None, ()) else str(default)


def _declarations(settings: type[Checked], section: str | None = None) -> dict[str, Declaration]:
    fields = settings.model_fields
    return {
        name: Declaration.of(field, Flag.of_option(name, field).spellings[0], section) for name, field in fields.items()
    }


OPTIONS = {
    name: option for title, section in SECTIONS.items() for name, option in _declarations(section, title).items()
}
FINETUNE_FLAGS = _declarations(TrainingSettings) | _declarations(LikelihoodSettings) | _declarations(PPOSettings)
LIMIT_FLAGS = _declarations(Limits)
SCRIPT_FLAGS = {name: Declaration.of(field, f"--{name}") for name, field in ScriptFlags.model_fields.items()}


def with_flags(declarations: Mapping[str, Declaration], without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command's `**keywords` the flags that the user typed."""
    flags = {
        name: declaration for name, declaration in declarations.items() if declaration.takes and name not in without
    }

    def decorate(command: Command) -> Command:
        def flagged(**arguments: object) -> None:
            arguments.pop("help_all", None)
            command(**{name: value for name, value in arguments.items() if name not in flags or value is not None})

        *parameters, _ = inspect.signature(command).parameters.values()
        parameters += [_parameter(name, declaration) for name, declaration in flags.items()]
        if any(declaration.section and not declaration.is_basic for declaration in flags.values()):
            parameters.append(_help_all(flags))
        flagged.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        flagged.__name__ = command.__name__
        flagged.__doc__ = command.__doc__
        flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return flagged

    return decorate


def _parameter(name: str, declaration: Declaration) -> inspect.Parameter:
    """Makes a flag that stays None unless it is given, so that a preset or a control can fill it in."""
    option = typer.Option(
        *declaration.spellings,
        metavar=declaration.metavar,
        help=declaration.description,
        show_default=declaration.default or False,
        hidden=declaration.section is not None and not declaration.is_basic,
    )
    annotation = Annotated[declaration.takes | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _help_all(declarations: Mapping[str, Declaration]) -> inspect.Parameter:
    def show(context: typer.Context, is_wanted: bool) -> None:
        if not is_wanted:
            return
        print(context.get_help())
        for section, of_section in itertools.groupby(declarations.values(), lambda declaration: declaration.section):
            print(f"\n{section}:")
            for declaration in of_section:
                default = f" Default: {declaration.default}." if declaration.default else ""
                text = declaration.description + default
                print(" ", declaration.usage)
                print(textwrap.fill(text, _HELP_WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6))
        raise typer.Exit

    option = typer.Option("--help-all", callback=show, is_eager=True, help="Show every flag.")
    return inspect.Parameter(
        "help_all", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, option]
    )
