"""Measures which instances of some JSON schemas our automata can write, and what large shapes cost to prepare.

    python experiments/shape_coverage.py instances json_schemas.jsonl
    python experiments/shape_coverage.py sizes

A line of the file has a `schema`, and `tests` that each have `data` and say whether that is `valid`.
"""

import argparse
import collections
import json
import re
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import protocol
from jaxtyping import Array
from protocol import Record
from shapes import is_valid

import jaxctrl
from jaxctrl.constraints.compiler import Compiled, Compiler
from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.padding import is_large
from jaxctrl.constraints.rules import Context, Rules
from jaxctrl.constraints.shapes.documents import Document
from jaxctrl.constraints.shapes.shape import shape_of
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.decoding.automaton import COUNTERS, START, Automaton, Place

PROMPTS = 10_000


def compiled(compiler: Compiler, schema: Record) -> Compiled:
    return compiler.compile(Rules(shape=shape_of(Shapes.of({"schema": schema}), reads_files=False)), Context(""))


def applying(document: Document, schemas: list[Any]) -> list[Record]:
    """Returns these schemas, and those that they bring in for the same value."""
    found = [schema for schema in schemas if isinstance(schema, dict)]
    for schema in found:
        inner = [document.target(schema["$ref"])] if "$ref" in schema else []
        inner += [each for keyword in ("allOf", "anyOf", "oneOf") for each in schema.get(keyword, [])]
        inner += [schema[keyword] for keyword in ("if", "then", "else") if keyword in schema]
        found += [each for each in inner if isinstance(each, dict) and each not in found]
    return found


def in_our_order(document: Document, schemas: list[Any], value: Any, keeps_unnamed: bool) -> Any:
    """Returns a value with its keys in the schema's order, and then any that the schema does not name."""
    parts = applying(document, schemas)
    if isinstance(value, list):
        return [in_our_order(document, [part.get("items") for part in parts], item, keeps_unnamed) for item in value]
    if not isinstance(value, dict):
        return value
    names = [name for keyword in ("properties", "required") for part in parts for name in part.get(keyword, [])]
    if keeps_unnamed or not names:
        names += value
    ordered = {}
    for name in filter(value.__contains__, names):
        inner = [part.get("properties", {}).get(name, part.get("additionalProperties")) for part in parts]
        inner += [each for part in parts for each in part.get("patternProperties", {}).values()]
        ordered[name] = in_our_order(document, inner, value[name], keeps_unnamed)
    return ordered


@jax.jit
def _after(automaton: Automaton, place: Place, token: Array) -> Place:
    return automaton.after(place, automaton.classes[token])


def accepts(automaton: Automaton, tokens: list[int]) -> bool:
    place = Place(jnp.int32(START), jnp.uint32(0), jnp.zeros(COUNTERS, jnp.int32))
    for token in tokens:
        place = _after(automaton, place, jnp.int32(token))
    return bool(automaton.distances[place.node, 0, -1] == 0)


def instances(model: jaxctrl.Pretrained, rows: list[Record]) -> Record:
    compiler = Compiler(model)
    counts = collections.Counter[str]()
    seconds = []
    for row in rows:
        began = time.perf_counter()
        try:
            tables = compiled(compiler, row["schema"]).constraint.automata
        except jaxctrl.JaxctrlError as error:
            print(f"{row['id']} is refused: {error}", file=sys.stderr)
            continue
        seconds.append(time.perf_counter() - began)
        counts["Small"] += not is_large(tables)
        automaton = jax.device_put(jax.tree.map(lambda array: array[0], tables))
        document = Document(row["schema"])
        for test in row["tests"]:
            values = [in_our_order(document, [row["schema"]], test["data"], keeps) for keeps in (True, False)]
            texts = [json.dumps(value, ensure_ascii=False) for value in values]
            written = [text for text in texts if accepts(automaton, model.tokenize(text))]
            kind = "Valid" if test["valid"] else "Invalid"
            counts[kind] += 1
            counts[f"{kind}, written"] += bool(written) if test["valid"] else texts[0] in written
            counts["Written, and rejected by jsonschema"] += not all(is_valid(row["schema"], text) for text in written)
            if test["valid"] and not written:
                print(f"{row['id']} cannot write {texts[1]:.300}", file=sys.stderr)
    times = np.percentile(seconds, [50, 100]).round(2).tolist()
    return {"Compiled": len(seconds), **counts, "Seconds: median, most": times}


def sizes(model: jaxctrl.Pretrained) -> Iterator[Record]:
    """The memory is what Python and NumPy allocate at the most, in a second build."""
    words = [text[1:] for text in vocabulary_of(model).texts if re.fullmatch(" [a-z]{3,9}", text)]
    rng = np.random.default_rng(0)

    def labels(count: int) -> Record:
        return {"enum": list(map(" ".join, rng.choice(words, (count, 2))))}

    cases: dict[str, Callable[[], Record]] = {
        "An enum of 1,000 labels of two words": lambda: labels(1000),
        "Of 10,000": lambda: labels(10_000),
        "8 strings of at most 255 characters": lambda: {
            "properties": {name: {"maxLength": 255} for name in "abcdefgh"}
        },
        "Any object": lambda: {"type": "object"},
    }
    compiled(Compiler(model), {"type": "null"})
    for name, schema in cases.items():
        began = time.perf_counter()
        compiled(Compiler(model), schema())
        seconds = time.perf_counter() - began
        tracemalloc.start()
        compiled(Compiler(model), schema())
        yield {"Case": name, "Seconds": round(seconds, 2), "MB": tracemalloc.get_traced_memory()[1] // 10**6}
        tracemalloc.stop()

    schemas = (
        {"properties": {f"field_{number}": {"type": "integer"}}, "required": [f"field_{number}"]}
        for number in range(PROMPTS)
    )
    prompts = [{"prompt": "In JSON:", "schema": schema} for schema in schemas]
    began = time.perf_counter()
    next(piece for piece in jaxctrl.stream(prompts, model=model, length=20) if piece.sample)
    seconds = time.perf_counter() - began
    yield {"Case": f"{PROMPTS:,} prompts with a schema each: the first sample", "Seconds": round(seconds, 2), "MB": ""}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=["instances", "sizes"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--model", default="distilgpt2")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(arguments.model)
    if arguments.experiment == "sizes":
        protocol.print_table(list(sizes(model)))
    else:
        protocol.print_table([instances(model, protocol.read_records(arguments.data))])


if __name__ == "__main__":
    main()
