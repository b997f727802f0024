"""Counts the work in the text of an optimised program."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_KERNELS = {"fusion", "custom-call", "copy", "sort"}
_COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
_READ_A_PART = {"slice", "dynamic-slice", "gather"}
_WRITE_A_PART = {"dynamic-update-slice": 1, "scatter": 2}
"""With the place of the update among the operands."""
_LEAST_COPY = 1_000_000

_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


class Instruction(NamedTuple):
    """One line of a program. `sizes` has the bytes of each of its results."""

    name: str
    sizes: list[int]
    operation: str
    operands: list[str]
    attributes: str

    def called(self, attribute: str) -> list[str]:
        """Returns the computations that an attribute names."""
        found = re.search(rf"{attribute}=(\{{[^}}]*\}}|\S+)", self.attributes)
        return re.findall(r"%([^\s,}]+)", found[1]) if found else []


Computation = dict[str, Instruction]
"""By name, in order. The last is the result."""


class Counts(NamedTuple):
    """What one call does.

    Attributes:
        kernels: How many it launches. A branch counts as the longest, and a loop of unknown length as one turn.
        waits: How often the host must read a predicate before the device can go on.
        copied: The bytes in results of over 1 MB that are not written in place.
        traffic: The bytes that its kernels read and write.
        exchanged: The bytes of the largest array that passes between devices.
    """

    kernels: int = 0
    waits: int = 0
    copied: int = 0
    traffic: int = 0
    exchanged: int = 0

    def plus(self, other: "Counts", times: int = 1) -> "Counts":
        """Adds the work of so many other calls."""
        return Counts(
            self.kernels + times * other.kernels,
            self.waits + times * other.waits,
            self.copied + times * other.copied,
            self.traffic + times * other.traffic,
            max(self.exchanged, other.exchanged),
        )


class Module:
    """An optimised program, read from its text."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, Computation] = {}
        current: Computation = {}
        for line in text.splitlines():
            if header := _HEADER.match(line):
                current = self._computations.setdefault(header[2], {})
                if header[1]:
                    self._entry = header[2]
            elif found := _INSTRUCTION.match(line):
                _, name, shape, operation, operands, attributes = found.groups()
                listed = [operands] if operation == "parameter" else re.findall(r"%([^\s,]+)", operands)
                current[name] = Instruction(name, _sizes(shape), operation, listed, attributes)

    def counts(self, name: str | None = None) -> Counts:
        """Returns those of the whole program, or of one computation."""
        computation = self._computations[name or self._entry]
        total = Counts()
        for instruction in computation.values():
            total = total.plus(self._of_instruction(instruction, computation))
        return total

    def _of_instruction(self, instruction: Instruction, computation: Computation) -> Counts:
        operation = instruction.operation
        if operation == "while":
            known = re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction.attributes)
            (body,) = instruction.called("body")
            return Counts(waits=0 if known else 1).plus(self.counts(body), int(known[1]) if known else 1)
        if operation == "conditional":
            branches = instruction.called("branch_computations") or instruction.called("true_computation")
            return Counts(waits=1).plus(max(map(self.counts, branches + instruction.called("false_computation"))))
        if operation in ("call", "async-start"):
            return self.counts(*instruction.called("to_apply"), *instruction.called("calls"))
        if operation.startswith(_COLLECTIVES) and not operation.endswith("-done"):
            return Counts(kernels=1, exchanged=max(instruction.sizes))
        if operation not in _KERNELS:
            return Counts()
        if operation == "fusion":
            return _of_fusion(self._computations[instruction.called("calls")[0]])
        # A library's call also returns its workspace.
        results = instruction.sizes[:-1] if "__cublas" in instruction.attributes else instruction.sizes
        read = sum(sum(computation[name].sizes) for name in instruction.operands)
        return Counts(kernels=1, copied=_large(results), traffic=read + sum(results))


def _of_fusion(fusion: Computation) -> Counts:
    """Counts only the part of an array that is sliced, or that is updated in place."""
    root = list(fusion.values())[-1]
    fresh = []
    traffic = 0
    for result in (fusion[name] for name in root.operands) if root.operation == "tuple" else [root]:
        while result.operation == "bitcast":
            result = fusion[result.operands[0]]
        if result.operation in _WRITE_A_PART:
            traffic += sum(fusion[result.operands[_WRITE_A_PART[result.operation]]].sizes)
        else:
            fresh += result.sizes
    for parameter in fusion.values():
        if parameter.operation == "parameter":
            traffic += min(sum(parameter.sizes), sum(_reads(parameter, fusion)))
    return Counts(kernels=1, copied=_large(fresh), traffic=traffic + sum(fresh))


def _reads(array: Instruction, fusion: Computation) -> Iterator[int]:
    for user in fusion.values():
        if array.name not in user.operands:
            continue
        is_first = user.operands[0] == array.name
        if user.operation == "bitcast":
            yield from _reads(user, fusion)
        elif user.operation == "convert":
            yield from (size * array.sizes[0] // user.sizes[0] for size in _reads(user, fusion))
        elif is_first and user.operation in _READ_A_PART:
            yield sum(user.sizes)
        elif not (is_first and user.operation in _WRITE_A_PART):
            yield sum(array.sizes)


def _large(sizes: list[int]) -> int:
    return sum(size for size in sizes if size > _LEAST_COPY)


def _sizes(shape: str) -> list[int]:
    arrays = _ARRAY.findall(shape)
    return [int(bits or 8) * math.prod(map(int, filter(None, lengths.split(",")))) // 8 for _, bits, lengths in arrays]
