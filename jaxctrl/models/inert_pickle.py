"""Reads a pickle as data. Nothing that it names is imported or called."""

import pickletools
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple


class Global(NamedTuple):
    """A name that the pickle would import."""

    name: str


class Call(NamedTuple):
    """A call that the pickle would make."""

    function: Any
    arguments: Any


class Reference(NamedTuple):
    """A persistent id: something stored outside the pickle."""

    key: Any


_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINSTRING", "SHORT_BINSTRING"} | {
    "BINUNICODE",
    "SHORT_BINUNICODE",
    "BINBYTES",
    "SHORT_BINBYTES",
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def load(stream: BinaryIO) -> Any:
    """Reads one pickle. Damage raises `ValueError`, `LookupError`, `TypeError` or `AttributeError`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def pop_from(start: int) -> list[Any]:
        items = stack[start:]
        stack[start:] = []
        return items

    for opcode, argument, _ in pickletools.genops(stream):
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name if name in _LITERALS:
                stack.append(argument)
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case name if name in _TUPLE_SIZES:
                stack.append(tuple(pop_from(-_TUPLE_SIZES[name])))
            case "MARK":
                marks.append(len(stack))
            case "TUPLE":
                stack.append(tuple(pop_from(marks.pop())))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "APPEND" | "APPENDS":
                items = pop_from(marks.pop() if opcode.name == "APPENDS" else -1)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = pop_from(marks.pop() if opcode.name == "SETITEMS" else -2)
                stack[-1].update(_dictionary(zip(items[::2], items[1::2], strict=True)))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL":
                stack.append(Global(str(argument).replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Global(".".join(pop_from(-2))))
            case "REDUCE" | "NEWOBJ":
                stack.append(_call(*pop_from(-2)))
            case "BUILD":
                stack.pop()
            case "BINPERSID":
                stack.append(Reference(stack.pop()))
            case name:
                raise ValueError(f"it uses the pickle instruction {name}")
    return stack.pop()


def _call(function: Any, arguments: Any) -> Any:
    if isinstance(function, Global) and function.name == "collections.OrderedDict":
        return _dictionary(arguments[0] if arguments else ())
    return Call(function, arguments)


def _dictionary(pairs: Iterable[Any]) -> dict[Any, Any]:
    result = {}
    for key, value in pairs:
        # Hashing a deeply nested key could overflow the stack.
        if not isinstance(key, str | int):
            raise ValueError("a dictionary key is neither text nor a number")
        result[key] = value
    return result
