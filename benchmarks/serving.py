"""Times `jaxctrl serve` on loopback, beside `generate` and transformers. Keep the machine idle.

python -m benchmarks.serving speed
python -m benchmarks.serving waits --model HuggingFaceTB/SmolLM2-135M-Instruct
python -m benchmarks.serving crowd
python -m benchmarks.serving soak
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import json
import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jaxctrl

_CLIENTS = 16
_STREAMING = 8
_LENGTH = 48
_FIRST_TOKENS = 9
_PROMPTS = ("The lake", "In the morning", "Our summer offer:", "The committee said that the plan")
_PLAIN: dict[str, Any] = {"method": "plain", "top_k": 50, "repetition_penalty": 1.0}
_MIXED: list[dict[str, Any]] = [
    _PLAIN,
    _PLAIN | {"temperature": 0.7, "top_p": 0.9},
    {"guides": "space", "method": "guided", "budget": 10.0},
    {"guides": "sentiment:positive", "method": "guided", "budget": 5.0},
]
_WORDS = ("the", "river", "keeps", "old", "stone", "and", "light", "over", "a", "long", "road", "home")
_BAD: list[Any] = [b"{", b"[]", {"topics": "../x"}, {"n": 999}, {"suffix": "a"}, {"regex": "("}, {"prompt": [10**6]}]


class Served:
    def __init__(self, address: str) -> None:
        self._address = address

    def send(self, body: Any, path: str = "/v1/completions") -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(self._address)
        connection.request("POST" if body else "GET", path, json.dumps(body) if isinstance(body, dict) else body)
        return connection

    def events(self, body: dict[str, Any]) -> Generator[float, None, None]:
        """When each arrives."""
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        with contextlib.closing(self.send(body | {"stream": True}, path)) as connection:
            response = connection.getresponse()
            assert response.status == 200, response.read()
            yield from (time.perf_counter() for line in response if line.startswith(b"data: {"))

    def metrics(self) -> dict[str, float]:
        lines = self.send(None, "/metrics").getresponse().read().decode().splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if not line.startswith("#")}


@contextlib.contextmanager
def started(model: str, *flags: str) -> Iterator[Served]:
    command = [sys.executable, "-m", "jaxctrl", "serve", "--model", model, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log: Any = process.stderr
        relay = threading.Thread(target=sys.stderr.writelines, args=(log,), daemon=True)
        try:
            address = next(line for line in log if "http://" in line).partition("http://")[2].partition(",")[0]
            relay.start()
            served = Served(address)
            while served.send(None, "/health").getresponse().status != 200:
                time.sleep(0.5)
            yield served
        finally:
            process.terminate()
            if relay.is_alive():
                relay.join()


def rows_of(settings: list[dict[str, Any]], length: int = _LENGTH) -> list[dict[str, Any]]:
    fixed = {"length": length, "stop_at_end": False}
    return [
        {"prompt": _PROMPTS[index // len(_PROMPTS)], "seed": index} | fixed | own
        for index, own in zip(range(_CLIENTS), itertools.cycle(settings))
    ]


def timed(work: Any) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def all_at_once(served: Served, rows: list[dict[str, Any]]) -> float:
    with ThreadPoolExecutor(len(rows)) as pool:
        return timed(lambda: list(pool.map(lambda row: list(served.events(row)), rows)))


def first_token_in_steps(served: Served) -> list[float]:
    """The wait, with its prompt's pass, over the median step of those that stream."""
    *others, newcomer = rows_of([_PLAIN], 88)[: _STREAMING + 1]
    ticks: list[float] = []
    waits = []
    with ThreadPoolExecutor(_STREAMING) as pool:
        pool.map(lambda row: ticks.extend(served.events(row)) if row is others[0] else list(served.events(row)), others)
        while len(ticks) < 10:
            time.sleep(0.01)
        for _ in range(_FIRST_TOKENS):
            time.sleep(random.uniform(0.05, 0.1))
            began = time.perf_counter()
            waits.append(next(served.events(newcomer)) - began)
    step = statistics.median(later - earlier for earlier, later in itertools.pairwise(ticks))
    return [wait / step for wait in waits]


def speed(model: str, rounds: int) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    jaxctrl.configure_process()
    ours = jaxctrl.load_model(model)
    mixed = rows_of(_MIXED)
    plain = rows_of([_PLAIN])
    tokenizer = AutoTokenizer.from_pretrained(model)
    theirs = AutoModelForCausalLM.from_pretrained(model)

    def behind_a_lock() -> None:
        lengths = {"min_new_tokens": _LENGTH, "max_new_tokens": _LENGTH, "pad_token_id": tokenizer.eos_token_id}
        for row in plain:
            theirs.generate(**tokenizer(row["prompt"], return_tensors="pt"), do_sample=True, **lengths)

    found = collections.defaultdict(list)
    with started(model) as served:
        for is_counted in (False, False, *[True] * rounds):  # A batch may pass through sizes that are not compiled yet.
            seconds = timed(lambda: jaxctrl.generate(mixed, model=ours)), all_at_once(served, mixed)
            unsteered = all_at_once(served, plain)
            waits = first_token_in_steps(served)
            if is_counted:
                found["Tokens a second, mixed settings"].append(_CLIENTS * _LENGTH / seconds[1])
                found["The same over one `generate` of those rows"].append(seconds[0] / seconds[1])
                found["Unsteered, over transformers behind a lock"].append(timed(behind_a_lock) / unsteered)
                found["A newcomer's first token, in the others' steps"] += waits
    print_table(found)


def print_table(found: dict[str, list[float]]) -> None:
    print("| Work | Median | Range |\n|---|---|---|")
    for name, values in found.items():
        print(f"| {name} | {statistics.median(values):.3g} | {min(values):.3g} to {max(values):.3g} |")


def filler(words: int, seed: int) -> str:
    """Text of one token a word, which begins as no other seed's does."""
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def next_turn_over_first(served: Served, seed: int) -> float:
    messages = [
        {"role": "system", "content": filler(800, seed)},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    first = timed(lambda: next(served.events({"messages": messages})))
    time.sleep(0.5)
    messages += [
        {"role": "assistant", "content": "The capital of France is Paris."},
        {"role": "user", "content": "And of Italy?"},
    ]
    return timed(lambda: next(served.events({"messages": messages}))) / first


def longest_gap_in_steps(served: Served, seed: int) -> float:
    """The stream's step is its median before the long prompt comes."""
    stream = served.events(_PLAIN | {"prompt": "The lake", "max_tokens": 360, "ignore_eos": True, "logprobs": 0})
    alone = [next(stream) for _ in range(20)]
    beside = alone[-1:]
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(lambda: list(served.events({"prompt": filler(2000, seed), "max_tokens": 2})))
        while not long.done():
            beside.append(next(stream))
    stream.close()
    step = statistics.median(later - earlier for earlier, later in itertools.pairwise(alone))
    return max(later - earlier for earlier, later in itertools.pairwise(beside)) / step


def waits(model: str, rounds: int) -> None:
    """The first round compiles, and is not counted."""
    with started(model) as served:
        turns = [next_turn_over_first(served, seed) for seed in range(rounds + 1)]
        gaps = [longest_gap_in_steps(served, 100 + seed) for seed in range(rounds + 1)]
    print_table(
        {
            "A next turn's first token over the first turn's, after 800 tokens of system prompt": turns[1:],
            "A stream's longest gap while 2,000 tokens are read, in its own steps": gaps[1:],
        }
    )


def crowd(model: str, rounds: int) -> None:
    small = {"prompt": "The lake", "max_tokens": 8, "ignore_eos": True}
    largest = small | {"n": 64, "max_tokens": 1000}
    with started(model) as served:
        alone = statistics.median(timed(lambda: list(served.events(small))) for _ in range(5))
        large = served.events(largest)
        for _ in range(200):
            next(large)
        beside = [timed(lambda: list(served.events(small))) / alone for _ in range(3 * rounds)]
        large.close()
    print_table({"A small request beside the largest, over its time alone": beside})


def soak(model: str, requests: int) -> None:
    """A third are bad, and a third hang up. The memory for prefixes is small, so that it fills early."""

    def outcome(index: int) -> Any:
        draw = random.Random(index)
        body: Any = draw.choice(rows_of(_MIXED, 2)) | {"seed": index, "stream": draw.random() < 0.5}
        body["prompt"] = f"{filler(draw.randrange(40), index % 500)} {body['prompt']}"
        if index % 3 == 0:
            body = bad if isinstance(bad := draw.choice(_BAD), bytes) else body | bad
        with contextlib.closing(served.send(body | {"length": 60} if index % 3 == 1 else body)) as connection:
            if index % 3 == 1:
                time.sleep(draw.uniform(0, 0.2))
                return "hung up"
            response = connection.getresponse()
            return "error in the stream" if b'data: {"error"' in response.read() else response.status

    with started(model, "--max-prefixes", "64") as served, ThreadPoolExecutor(_CLIENTS) as pool:
        outcomes = collections.Counter[Any]()
        for start in range(0, requests, part := requests // 5):
            outcomes.update(pool.map(outcome, range(start, start + part)))
            time.sleep(1)
            now = served.metrics()
            held = [now[f"jaxctrl_{name}"] for name in ("open_requests", "running_samples", "waiting_rows")]
            print(f"{dict(outcomes)}; held {held}; {now['process_resident_memory_bytes'] / 1e9:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["speed", "waits", "crowd", "soak"])
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=5000)
    arguments = parser.parse_args()
    if arguments.table == "soak":
        soak(arguments.model, arguments.requests)
    else:
        {"speed": speed, "waits": waits, "crowd": crowd}[arguments.table](arguments.model, arguments.rounds)


if __name__ == "__main__":
    main()
