"""Measures JSON schemas: how many compile, how many samples are valid, and the time, beside llguidance.

    pip install llguidance
    python experiments/shapes.py json_schemas.jsonl

A line of the file has a `schema`. Each is sampled once with the fewest tokens that we need, and once with 30 more.
"""

import argparse
import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jsonschema
import numpy as np
import protocol
from protocol import Record

import jaxctrl
from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.rules import Context, Rules
from jaxctrl.constraints.shapes.shape import shape_of

PROMPT = "Here is the record, in JSON:\n"
SPARE = (0, 30)
LONGEST = 250
TIMED_TOKENS = 60
TIMED_ROUNDS = 7
_SAME_SPACING: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}


def is_valid(schema: Record, text: str | None) -> bool:
    kind = jsonschema.validators.validator_for(schema)
    try:
        return kind(schema, format_checker=kind.FORMAT_CHECKER).is_valid(json.loads(text or ""))
    except ValueError:
        return False


def ours(model: jaxctrl.Pretrained, schemas: list[Record]) -> Iterator[Record]:
    compiler = Compiler(model)
    engine = jaxctrl.Engine(model=model, chat=False, batch_size=len(SPARE))
    for index, schema in enumerate(schemas):
        with contextlib.suppress(jaxctrl.JaxctrlError):
            began = time.perf_counter()
            least = compiler.compile(
                Rules(shape=shape_of(Shapes.of({"schema": schema}), reads_files=False)), Context(PROMPT)
            ).fewest_tokens
            seconds = time.perf_counter() - began
            texts: dict[int, Any] = {}
            tickets = [engine.submit(PROMPT, prompt_index=index, schema=schema, length=least + more) for more in SPARE]
            while engine.is_busy:
                texts |= {piece.request: piece.sample.continuation for piece in engine.step() if piece.sample}
            valid = [is_valid(schema, texts[ticket]) for ticket in tickets]
            yield {"index": index, "least": least, "seconds": seconds, "valid": valid}


def peers(model: jaxctrl.Pretrained, schemas: list[Record], least: dict[int, int]) -> Iterator[Record]:
    """It does not know the length, so one text, cut at each length, serves for all."""
    import llguidance.hf

    tokenizer = llguidance.hf.from_tokenizer(model.tokenizer)
    method = jaxctrl.Plain()
    start = jax.jit(jaxctrl.decode_start, static_argnames="capacity")
    step = jax.jit(jaxctrl.decode_step, donate_argnums=3)
    prompts = jaxctrl.Prompts.pad([model.encode(PROMPT)])
    for index, schema in enumerate(schemas):
        began = time.perf_counter()
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=_SAME_SPACING)
        if (matcher := llguidance.LLMatcher(tokenizer, grammar, log_level=0)).is_error():
            continue
        seconds = time.perf_counter() - began
        tokens: list[int] = []
        state = start(model.model, method, prompts, jaxctrl.sample_keys(0, index, np.arange(1)), capacity=LONGEST)
        while index in least and len(tokens) < least[index] + max(SPARE) and not matcher.is_stopped():
            bits = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
            allowed = bits[None, : model.model.vocab_size].astype(bool)
            state, _ = step(model.model, method, jaxctrl.Sampler(allowed=allowed), state)
            matcher.consume_token(token := int(state.token[0]))
            tokens += [token] * (token not in model.end_tokens)
        texts = [model.decode(tokens[: least[index] + more]) for more in SPARE] if index in least else []
        yield {"seconds": seconds, "valid": [is_valid(schema, text) for text in texts]}


def summary(name: str, results: list[Record]) -> Record:
    valid = np.array([each["valid"] for each in results if each["valid"]])
    seconds = np.percentile([each["seconds"] for each in results], [50, 100])
    shares = {
        f"Valid, {more} tokens to spare": f"{each.sum()} of {len(each)}"
        for more, each in zip(SPARE, valid.T, strict=True)
    }
    return {"Library": name, "Compiled": len(results), **shares, "Seconds: median, most": seconds.round(4).tolist()}


def step_ratios(model: jaxctrl.Pretrained) -> np.ndarray:
    """Of a token's time to plain sampling's, in turns. The schema's text cannot end early."""
    schema = {"type": "array", "items": {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}}

    def seconds(**options: Any) -> float:
        engine = jaxctrl.Engine(model=model, chat=False, length=LONGEST, **options)
        engine.submit(PROMPT)
        engine.step()
        began = time.perf_counter()
        for _ in range(TIMED_TOKENS):
            engine.step()
        return time.perf_counter() - began

    shaped = schema | {"minItems": TIMED_TOKENS // 2}
    return np.array([seconds(schema=shaped) / seconds(stop_at_end=False) for _ in range(TIMED_ROUNDS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="distilgpt2")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(arguments.model)
    schemas = [row["schema"] for row in protocol.read_records(arguments.data)]
    print("A step over plain's: least, median, most", np.percentile(step_ratios(model), [0, 50, 100]).round(2))
    own = list(ours(model, schemas))
    theirs = list(peers(model, schemas, {each["index"]: each["least"] for each in own}))
    protocol.print_table([summary("jaxctrl", own), summary("llguidance", theirs)])


if __name__ == "__main__":
    main()
