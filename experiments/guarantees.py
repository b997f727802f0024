"""Measures required words on CommonGen, the cost of a constraint, and filled blanks on ROCStories.

    python experiments/guarantees.py words report commongen_dev.jsonl
    python experiments/guarantees.py words report commongen_dev.jsonl --chat --model HuggingFaceTB/SmolLM2-135M-Instruct
    python experiments/guarantees.py commongen report commongen_dev.jsonl
    python experiments/guarantees.py cost commongen_dev.jsonl
    python experiments/guarantees.py blanks story_blanks_report.jsonl --masked FacebookAI/roberta-base

A line of the first file has `words` and `references`. The first 300 are for reporting, and the last for tuning.
A line of the second has a `template` and its `answer`. Results are kept under --out, so a stopped run resumes.
`commongen` needs `pip install --no-deps pycocoevalcap`.
"""

import argparse
import functools
import itertools
import json
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import protocol
from protocol import Record

import jaxctrl
from jaxctrl.engine.runs import Run
from jaxctrl.models.reading import token_log_probs
from jaxctrl.requests.planner import Planner

LENGTH = 32
PIECE = 100
TIMED_ROUNDS = 7
BANNED = 10_000
LAST_TOKENS = 4
EXAMPLES = slice(300, 305)


def kept(out: Path, name: Any, items: Sequence[Any], work: Callable[[Sequence[Any], int], list[Any]]) -> list[Any]:
    """Does the work a piece at a time, and keeps each piece's results."""
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for start in range(0, len(items), PIECE):
        path = out / f"{protocol.digest([name, start, items[start : start + PIECE]])}.json"
        if not path.exists():
            path.with_suffix(".new").write_text(json.dumps(work(items[start : start + PIECE], start)))
            path.with_suffix(".new").replace(path)
        results += json.loads(path.read_text())
    return results


def percent(outcomes: Sequence[float]) -> str:
    return f"{100 * np.mean(outcomes):.1f} ± {196 * np.std(outcomes) / len(outcomes) ** 0.5:.1f}"


def split_of(arguments: argparse.Namespace) -> list[Record]:
    sets = protocol.read_records(arguments.data)
    return sets[: arguments.sets] if arguments.split == "report" else sets[-arguments.sets :]


def holds(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text, re.IGNORECASE))


def words(arguments: argparse.Namespace) -> Iterator[Record]:
    sets = split_of(arguments)
    model, judge = (jaxctrl.load_model(name) for name in (arguments.model, arguments.judge))

    def asking(each: Record) -> str:
        return f"Write one short sentence with these words: {', '.join(each['words'])}."

    def written(settings: Record, is_required: bool) -> list[str]:
        def work(part: Sequence[Record], seed: int) -> list[Any]:
            prompts = [
                {"prompt": asking(each) if arguments.chat else arguments.prompt}
                | {"require": each["words"] * is_required}
                for each in part
            ]
            options: Record = {"chat": arguments.chat, "length": LENGTH, "whole_sentences": is_required} | settings
            options["tell_rules"] = False  # The prompt asks for the words already.
            return [
                sample.continuation
                for sample in jaxctrl.generate(prompts, model=model, method="plain", seed=seed, **options)
            ]

        return kept(arguments.out, [model.name, arguments.chat, arguments.prompt, settings, is_required], sets, work)

    def surprises(texts: Sequence[Sequence[str]]) -> np.ndarray:
        """For each set, the mean log-perplexity of its texts, each read on its own."""
        flat = [text.strip() or "." for own in texts for text in own]

        def work(part: Sequence[str], _: int) -> list[float]:
            return [-float(row.mean()) for row in token_log_probs(judge.model, list(map(judge.encode, part)))]

        values = iter(kept(arguments.out, judge.name, sorted(set(flat), key=lambda text: (len(text), text)), work))
        known = {text: next(values) for text in sorted(set(flat), key=lambda text: (len(text), text))}
        return np.array([np.mean([known[text.strip() or "."] for text in own]) for own in texts])

    def row(name: str, texts: Sequence[Sequence[str]]) -> Record:
        pairs = [(text, each["words"]) for each, own in zip(sets, texts, strict=True) for text in own]
        found = [[holds(text, word) for word in wanted] for text, wanted in pairs]
        early = [model.decode(model.tokenize(text)[: LENGTH - LAST_TOKENS]) for text, _ in pairs]
        late = [
            any(holds(text, word) and not holds(start, word) for word in wanted)
            for start, (text, wanted) in zip(early, pairs, strict=True)
        ]
        excess = surprises(texts) - people
        low, high = np.exp(excess.mean() + np.array([-1.96, 1.96]) * excess.std() / len(sets) ** 0.5)
        return {
            "Texts": name,
            "Words held, %": f"{100 * np.concatenate(found).mean():.1f}",
            f"A word first comes in the last {LAST_TOKENS} tokens allowed, %": percent(late),
            "Length, words": f"{np.mean([len(text.split()) for own in texts for text in own]):.1f}",
            "Perplexity": f"{np.exp((excess + people).mean()):.1f}",
            "Over the references'": f"{np.exp(excess.mean()):.2f} ({low:.2f} to {high:.2f})",
        }

    people = surprises([each["references"] for each in sets])
    yield row("The references", [each["references"] for each in sets])
    if arguments.chat:
        yield row("Only asked for", [[text] for text in written({}, False)])
    for settings in arguments.settings:
        yield row(f"Required, `{json.dumps(settings)}`", [[text] for text in written(settings, True)])


def commongen(arguments: argparse.Namespace) -> Iterator[Record]:
    """By the benchmark's own scorers, after five examples that belong to neither split."""
    from lemminflect import getAllLemmas
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.rouge.rouge import Rouge

    sets = split_of(arguments)
    model = jaxctrl.load_model(arguments.model)

    def question(each: Record) -> str:
        return f"Words: {', '.join(each['words'])}\nSentence:"

    def split(text: str) -> str:
        return " ".join(re.findall(r"\w+", text.lower()))

    def lemmas(text: str) -> set[str]:
        return {own for word in split(text).split() for own in (word, *itertools.chain(*getAllLemmas(word).values()))}

    shown = protocol.read_records(arguments.data)[EXAMPLES]
    examples = "".join(f"{question(each)} {each['references'][0]}\n\n" for each in shown)

    def work(settings: Record, part: Sequence[Record], _: int) -> list[Any]:
        prompts = [{"prompt": examples + question(each), "require": each["words"]} for each in part]
        options: Record = {"greedy": True, "repetition_penalty": 1.0, "inflect": True, "stop": "\n", "length": LENGTH}
        return [each.continuation for each in jaxctrl.generate(prompts, model=model, chat=False, **options | settings)]

    references = {index: list(map(split, each["references"])) for index, each in enumerate(sets)}
    for settings in arguments.settings:
        texts = kept(arguments.out, ["commongen", model.name, settings], sets, functools.partial(work, settings))
        ours = {index: [split(text)] for index, text in enumerate(texts)}
        held = [
            bool(lemmas(word) & lemmas(text)) for each, text in zip(sets, texts, strict=True) for word in each["words"]
        ]
        yield {
            "Texts": f"{model.name}, `{json.dumps(settings)}`",
            "Coverage, %": f"{100 * np.mean(held):.1f}",
            "BLEU-4": f"{100 * Bleu(4).compute_score(references, ours, verbose=0)[0][3]:.1f}",
            "ROUGE-L": percent(Rouge().compute_score(references, ours)[1]),
        }


def cost(arguments: argparse.Namespace) -> Iterator[Record]:
    model = jaxctrl.load_model(arguments.model)
    spelt = (model.decode([token]) for token in range(model.model.vocab_size))
    common = list(dict.fromkeys(word[1:].lower() for word in spelt if re.fullmatch(" [A-Za-z]+", word)))[1000:]
    require = next(each["words"] for each in protocol.read_records(arguments.data) if len(each["words"]) == 5)
    ban = [word for word in common if word not in require][:BANNED]
    cases: dict[str, Record] = {
        "Plain": {},
        "Five required words": {"require": require, "particles": 1},
        "The same, with 8 particles": {"require": require, "particles": 8},
        f"{BANNED:,} banned words": {"ban": ban},
    }

    def step_seconds(rows: int, rules: Record) -> float:
        ticks: list[float] = []
        size: Record = {"samples": rows // rules.get("particles", 1), "length": LENGTH, "stop_at_end": False}
        run = Run(Planner({"model": model, "method": "plain"} | size | rules), "The")
        list(run.samples(lambda _: ticks.append(time.perf_counter())))
        return float(np.diff(ticks).mean())

    def build_seconds(rules: Record) -> float:
        """From a vocabulary that has never been read."""
        fresh = jaxctrl.Pretrained(model.model, model.tokenizer)
        start = time.perf_counter()
        jaxctrl.make_constraint(fresh, require=rules.get("require", ()), ban=rules.get("ban", ()))
        return time.perf_counter() - start

    ratios: dict[tuple[str, int], list[float]] = {}
    for rows in (8, 32):
        for _ in range(TIMED_ROUNDS):
            seconds = {name: step_seconds(rows, rules) for name, rules in cases.items()}
            for name in cases:
                ratios.setdefault((name, rows), []).append(seconds[name] / seconds["Plain"])
    for name, rules in list(cases.items())[1:]:
        steps = {f"Step over plain's, {rows} rows": f"{statistics.median(ratios[name, rows]):.2f}" for rows in (8, 32)}
        yield {
            "Constraint": name,
            **steps,
            "To build, s": f"{statistics.median(build_seconds(rules) for _ in range(3)):.2f}",
        }


def blanks(arguments: argparse.Namespace) -> Iterator[Record]:
    stories = protocol.read_records(arguments.data)[: arguments.blanks]
    model = jaxctrl.load_model(arguments.model)

    def row(name: str, guess: Callable[[list[str]], list[str]]) -> Record:
        guesses = kept(arguments.out, name, [each["template"] for each in stories], lambda part, _: guess(list(part)))
        right = [own == each["answer"] for own, each in zip(guesses, stories, strict=True)]
        return {"Guess": name, "Blanks": len(stories), "Exact word, %": percent(right)}

    def filled(templates: list[str], **options: Any) -> list[str]:
        return [each.fills[0] for each in jaxctrl.fill(templates, model=model, greedy=True, **options)]

    def masked(templates: list[str]) -> list[str]:
        from transformers import pipeline

        guess = pipeline("fill-mask", arguments.masked, top_k=50)
        ranked = guess([each.replace("___", guess.tokenizer.mask_token) for each in templates], batch_size=16)
        return [
            next((each["token_str"].strip() for each in own if each["token_str"].strip().isalpha()), "")
            for own in ranked
        ]

    # The likeliest whole word after the text before the blank.
    yield row(
        f"{model.name}, left to right",
        lambda part: filled([each.partition("___")[0] + "___" for each in part], particles=4),
    )
    for settings in arguments.settings:
        yield row(f"{model.name}, `fill --greedy`, `{json.dumps(settings)}`", functools.partial(filled, **settings))
    if arguments.masked:
        yield row(arguments.masked, masked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    tables = parser.add_subparsers(required=True)
    kinds = (words, commongen, cost, blanks)
    of_words, of_commongen, _, of_blanks = commands = [tables.add_parser(table.__name__) for table in kinds]
    for command in (of_words, of_commongen):
        command.add_argument("split", choices=["tune", "report"])
        command.add_argument("--sets", type=int, default=300)
    for command, table in zip(commands, kinds, strict=True):
        command.set_defaults(table=table)
        command.add_argument("data", type=Path)
        command.add_argument("--model", default="gpt2")
        command.add_argument("--out", type=Path, default=Path("runs/guarantees"))
    for command in (of_words, of_commongen, of_blanks):
        command.add_argument(
            "--settings", nargs="+", type=json.loads, default=[{}], help="JSON objects, a row for each"
        )
    of_words.add_argument("--prompt", default="")
    of_words.add_argument("--chat", action="store_true")
    of_words.add_argument("--judge", default="gpt2-medium", help="the model that gives the perplexity")
    of_blanks.add_argument("--blanks", type=int, help="use only the first so many")
    of_blanks.add_argument("--masked", help="a masked language model to compare with; it needs PyTorch")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    protocol.print_table(arguments.table(arguments))


if __name__ == "__main__":
    main()
