"""Describes what a program can depend on: names, arguments, documented members, and flags."""

import dataclasses
import enum
import inspect
import json
import re
import typing

import typer.main

import jaxctrl
from jaxctrl.cli.app import app


def _default(value):
    """Plain values are compared. Of any other, only that there is one."""
    if value is inspect.Parameter.empty:
        return {}
    is_plain = isinstance(value, bool | int | float | str | tuple | None)
    return {"default": json.loads(json.dumps(value)) if is_plain else "..."}


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [{"name": each.name, "kind": each.kind.name} | _default(each.default) for each in parameters]


def _class(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxctrl")]
    members = {name: value for base in ours[::-1] for name, value in vars(base).items() if not name.startswith("_")}
    methods = [name for name, value in members.items() if inspect.isfunction(value) or isinstance(value, classmethod)]
    described = {
        "members": sorted({*members, *getattr(cls, "__dataclass_fields__", ())}),
        "methods": {name: _parameters(getattr(cls, name)) for name in methods},
    }
    if issubclass(cls, enum.Enum):
        return described | {"values": {member.name: member.value for member in cls}}
    if hasattr(cls, "_fields"):
        described["unpacks_to"] = list(cls._fields)
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        described["parameters"] = _parameters(cls)
    return described


def describe(value):
    if inspect.isclass(value):
        return _class(value)
    return {"parameters": _parameters(value)} if callable(value) else {}


def public_names():
    names = {name: getattr(jaxctrl, name) for name in jaxctrl.__all__}
    return names | {f"maskgan.{name}": getattr(jaxctrl.maskgan, name) for name in jaxctrl.maskgan.__all__}


def returned_classes(function):
    """Our own classes in a function's return type. A private one is a state that nobody looks into."""

    def inside(hint):
        if inspect.isclass(hint) and hint.__module__.startswith("jaxctrl") and not hint.__name__.startswith("_"):
            yield hint
        for argument in typing.get_args(hint):
            yield from inside(argument)

    return list(inside(inspect.signature(function).return_annotation))


def names():
    """The public names, and the classes that they return. A class also goes by its own name."""
    found = public_names()
    pending = list(found.items())
    for name, value in pending:
        if inspect.isclass(value):
            pending += [(f"{name}.{method}", getattr(value, method)) for method in _class(value)["methods"]]
        elif callable(value):
            new = [cls for cls in returned_classes(value) if cls not in found.values()]
            found |= {cls.__name__: cls for cls in new}
            pending += [(cls.__name__, cls) for cls in new]
    found |= {cls.__name__: cls for cls in found.values() if inspect.isclass(cls)}
    return {name: describe(value) for name, value in found.items()}


def commands(command=None, path="jaxctrl"):
    """For each command, its arguments in order, and each spelling of each flag."""
    command = command or typer.main.get_command(app)
    described = {"arguments": [], "flags": {}}
    for parameter in command.params:
        takes = {"required": parameter.required, "several": parameter.multiple or parameter.nargs == -1}
        if parameter.param_type_name == "argument":
            described["arguments"].append(takes)
        else:
            takes |= {"switch": parameter.is_flag, "default": json.loads(json.dumps(parameter.default, default=str))}
            described["flags"] |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], takes)
    found = {path: described}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def documented(described, manual):
    """Leaves out the members that no page shows, and the constructors of the classes that no page calls."""
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    words = set(re.findall(r"\w+", code))

    def shown(name, about):
        if "members" not in about:
            return about
        kept = {
            "members": [member for member in about["members"] if member in words],
            "methods": {method: own for method, own in about["methods"].items() if f".{method}(" in code},
        }
        is_called = f"{name.rpartition('.')[2]}(" in code
        return kept | {part: about[part] for part in ("values", *["parameters"] * is_called) if part in about}

    return {name: shown(name, about) for name, about in described.items() if name.rpartition(".")[2] in words}
