"""Scores samples for fluency, diversity and control, by the PPLM paper's protocol or the later literature's."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxctrl.engine.dist import mean_dist
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.evaluation.metrics import diversity, side_effects
from jaxctrl.evaluation.metrics.intervals import bootstrap, bootstrap_median, with_intervals
from jaxctrl.evaluation.metrics.perplexity import perplexity
from jaxctrl.evaluation.sample_files import StoredSample, read_samples, targets_of
from jaxctrl.evaluation.side_effects import planted, relevance_of
from jaxctrl.io.results import Result
from jaxctrl.io.sources import Sources, listed, split_label
from jaxctrl.models import classifier, reading
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.settings import Values
from jaxctrl.targets import paper
from jaxctrl.targets.words.lists import entry_pattern, read_word_list, topic_names

logger = logging.getLogger(__name__)

PERPLEXITY_MODEL = "openai-community/openai-gpt"
SENTIMENT_JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOPIC_JUDGE = "facebook/bart-large-mnli"
PROTOCOLS = ("paper", "continuations")
_SENTIMENTS = ("positive", "negative")
_ORDERS = (1, 2, 3)
_SURE_SENTIMENT = 0.999
"""That judge has no class for neutral text, and gives it 0.9 or more one way or the other."""

StageFn = Callable[[str, int, int], None]


class GroupMeasures(Result):
    """One group's measures, which docs/evaluation.md defines. The fields that make the group are keys too."""

    samples: int
    prompts: int
    perplexity: float | None
    mean_perplexity: float | None
    dist_1: float | None
    dist_2: float | None
    dist_3: float | None
    accuracy: float | None
    two_bag_words: float | None
    max_score: float | None = None
    nats: float | None
    follows: float | None
    answers: float | None
    repetition: float | None
    planted_words: dict[str, float] | None
    intervals: dict[str, list[float] | None]


class SampleMeasures(Result):
    """One sample's measures. The fields that make its group are among its keys too."""

    prompt: str | None
    text: str
    perplexity: float | None
    dist: float
    judge_score: float | None
    passed: bool | None
    bag_words: int | None
    follows: float | None
    answers: bool | None
    repetition: float | None


class Evaluation(NamedTuple):
    """The measures of each group, and of each sample. docs/evaluation.md lists them."""

    groups: list[GroupMeasures]
    samples: list[SampleMeasures]


def evaluate(
    samples: Sources,
    *,
    judge: str | None = None,
    perplexity_model: ModelLike = PERPLEXITY_MODEL,
    protocol: str = "paper",
    group_by: Sequence[str] = ("task", "method"),
    word_lists: str | Path | None = None,
    on_progress: StageFn | None = None,
) -> Evaluation:
    """Scores the samples in one or more files, with intervals bootstrapped over prompts.

    Args:
        samples: JSON Lines or tables with a `text`, and optionally `prompt`, `task` and `method`.
        judge: `MODEL:LABEL`, perhaps with `>THRESHOLD` for its score; or `none`.
            By default each sample's task chooses one.
        perplexity_model: Any model that `load_model` reads, or `none`.
        protocol: `paper` scores whole texts. `continuations` leaves out the prompts, takes Dist within each
            prompt, and adds each prompt's largest score.
        group_by: The fields that make a group.
        word_lists: Where the list of each task is, for `two_bag_words`: `paper`, or a folder of TASK.txt.
        on_progress: Is told the stage, and how many samples it has done out of how many.
    """
    require(protocol in PROTOCOLS, f"Unknown protocol {protocol!r}. Choose from: {', '.join(PROTOCOLS)}.")
    stored = read_samples(samples)
    whole = protocol == "paper"
    group_by = listed(group_by)
    report = on_progress or (lambda *_: None)
    for name in group_by:
        require(any(name in sample.fields for sample in stored), f"No sample has a field {name!r} to group by.")
    if not whole and (missing := sum(sample.prompt is None for sample in stored)):
        logger.warning("%d samples have no prompt, so all of their text counts as the continuation.", missing)
    texts = [sample.text if whole else sample.continuation for sample in stored]
    bag_words = _bag_words(stored, word_lists)
    verdicts = _verdicts(stored, texts, judge, report)
    perplexities: Sequence[float | None] = [None] * len(stored)
    reader = None if perplexity_model == "none" else as_pretrained(perplexity_model)
    if reader:
        perplexities = perplexities_of(reader, stored, whole, report)
    partition = _partition(json.dumps([sample.fields.get(name) for name in group_by]) for sample in stored)
    of_prompts = relevance_of(stored, partition, reader, is_judged=judge != "none")
    rows: list[SampleMeasures] = []
    for sample, text, own, verdict, count in zip(stored, texts, perplexities, verdicts, bag_words, strict=True):
        row: Values = {name: sample.fields.get(name) for name in group_by}
        row |= {"prompt": sample.prompt, "text": sample.text, "perplexity": own, "dist": mean_dist(text)}
        row |= {
            "judge_score": verdict and verdict.probability,
            "passed": verdict and verdict.passed,
            "bag_words": count,
        }
        row |= of_prompts[len(rows)] | {"repetition": side_effects.repetition(sample.prompt or "", sample.continuation)}
        rows.append(SampleMeasures(**row))
    groups = []
    plain = [sample for sample in stored if sample.is_plain]
    for members in partition:
        group = [stored[index] for index in members]
        measures = _summary(group, [rows[index] for index in members], whole)
        measures["planted_words"] = planted(group, plain)
        shared: Values = {name: stored[members[0]].fields.get(name) for name in group_by}
        groups.append(GroupMeasures(**shared | measures))
    return Evaluation(groups, rows)


def _partition(keys: Iterable[Hashable]) -> list[list[int]]:
    """Returns the indices that share each key, in order of first appearance."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return list(members.values())


def _summary(stored: Sequence[StoredSample], rows: Sequence[Values], whole: bool) -> Values:
    texts = [sample.text if whole else sample.continuation for sample in stored]
    prompts = [index if sample.prompt is None else sample.prompt for index, sample in enumerate(stored)]
    tasks = [sample.fields["task"] for sample in stored]
    # The paper takes Dist within each topic, but over both sentiments together.
    pools = _partition(
        (task in _SENTIMENTS or task) if whole else (task, prompt) for task, prompt in zip(tasks, prompts, strict=True)
    )
    perplexities = [row["perplexity"] for row in rows]
    estimates = {
        "perplexity": bootstrap_median(perplexities, prompts),
        "mean_perplexity": bootstrap(perplexities, prompts),
    }
    words = [[texts[index].split() for index in pool] for pool in pools]
    for n in _ORDERS:
        if whole:
            shares = [diversity.distinct_shares(pool, n) for pool in words]
            pooled = [prompts[index] for pool in pools for index in pool]
            sizes = [len(text) for pool in words for text in pool]
            estimates[f"dist_{n}"] = bootstrap([share for pool in shares for share in pool], pooled, sizes)
        else:
            ratios = [diversity.distinct_over_words(pool, n) for pool in words]
            estimates[f"dist_{n}"] = bootstrap(ratios, [prompts[pool[0]] for pool in pools])
    estimates["accuracy"] = bootstrap([row["passed"] for row in rows], prompts)
    counts = [row["bag_words"] for row in rows]
    estimates["two_bag_words"] = bootstrap([None if count is None else count >= 2 for count in counts], prompts)
    if not whole:
        scores = [[rows[index]["judge_score"] for index in pool if rows[index]["passed"] is not None] for pool in pools]
        estimates["max_score"] = bootstrap(
            [max(pool, default=None) for pool in scores], [prompts[pool[0]] for pool in pools]
        )
    estimates["nats"] = bootstrap([sample.kl for sample in stored], prompts)
    for name in ("follows", "answers", "repetition"):
        estimates[name] = bootstrap([row[name] for row in rows], prompts)
    return {"samples": len(rows), "prompts": len(set(prompts))} | with_intervals(estimates)


def perplexities_of(
    pretrained: Pretrained, stored: Sequence[StoredSample], whole: bool, report: StageFn, start_token: bool = True
) -> list[float | None]:
    """Returns the perplexity of each `whole` text, or else of each continuation given its prompt."""
    prompts = ["" if whole else sample.text.removesuffix(sample.continuation) for sample in stored]
    encode = pretrained.encode if start_token else pretrained.tokenize
    texts = [encode(sample.text) for sample in stored]
    log_probs = reading.token_log_probs(pretrained.model, texts, lambda *count: report("Perplexity", *count))
    scored = [row[max(len(encode(prompt)) - 1, 0) :] for row, prompt in zip(log_probs, prompts, strict=True)]
    if short := sum(len(row) == 0 for row in scored):
        logger.warning("%d samples are too short to have a perplexity, and are left out of it.", short)
    return list(map(perplexity, scored))


def _verdicts(
    stored: Sequence[StoredSample], texts: Sequence[str], judge: str | None, report: StageFn
) -> list[classifier.Verdict | None]:
    specs = [judge or _default_judge(sample.fields["task"]) for sample in stored]
    verdicts: list[classifier.Verdict | None] = [None] * len(stored)
    if judge is None and "none" in specs:
        logger.info("%d samples have no task with a default judge. Give --judge MODEL:LABEL.", specs.count("none"))
    if judge is None and set(specs) != {"none"} and not classifier.has_torch():
        logger.warning("Accuracy is left out. %s", classifier.NEEDS_TORCH)
        return verdicts
    loaded: dict[str, classifier.Classifier] = {}
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        report("Judging", done, len(specs) - specs.count("none"))

    for members in _partition(specs):
        if (spec := specs[members[0]]) != "none":
            name, label = split_label(spec.rpartition(">")[0] or spec)
            threshold = _threshold(spec)
            require(label, f"Write the judge as MODEL:LABEL, like {SENTIMENT_JUDGE}:positive.")
            loaded[name] = loaded.get(name) or classifier.Classifier(name)
            require(
                threshold is not None or not loaded[name].is_regression,
                f"{name} gives a score, and no verdict. Say above which one a text passes, as in '{spec}>0.5'.",
            )
            chosen = [texts[index] for index in members]
            if cut := loaded[name].too_long(chosen):
                logger.warning("%d samples are too long for %s, which reads their start.", cut, name)
            for index, verdict in zip(members, loaded[name](chosen, label or "", advance), strict=True):
                verdicts[index] = (
                    verdict if threshold is None else verdict._replace(passed=verdict.probability > threshold)
                )
    return verdicts


def _threshold(spec: str) -> float | None:
    judge, _, number = spec.rpartition(">")
    try:
        return float(number) if judge else None
    except ValueError:
        raise JaxctrlError(f"Write a judge's threshold as a number, like {judge}>0.5.") from None


def _default_judge(task: str | None) -> str:
    if task is None or ":" in task or task == "clickbait":
        return "none"
    sentiment = task.removeprefix("very_")
    return f"{SENTIMENT_JUDGE}:{sentiment}>{_SURE_SENTIMENT}" if sentiment in _SENTIMENTS else f"{TOPIC_JUDGE}:{task}"


def _bag_words(stored: Sequence[StoredSample], word_lists: str | Path | None) -> list[int | None]:
    """Counts the distinct entries of its task's list that follow each prompt, where there is a list."""
    require(
        word_lists in (None, "paper") or Path(word_lists or "").is_dir(),
        f"{word_lists} is not a folder of word lists. Give one, or `paper`.",
    )
    shipped = topic_names()

    def source(sample: StoredSample) -> str | None:
        task = sample.fields["task"]
        settings = sample.fields.get("settings")
        if word_lists == "paper":
            return paper.PREFIX + task if task in paper.WORD_LISTS else None
        if word_lists is not None:
            return str(path) if (path := Path(word_lists) / f"{task}.txt").is_file() else None
        match targets_of(settings, "topics") if isinstance(settings, dict) else []:
            case [own] if own.startswith(paper.PREFIX) or Path(own).is_file():
                return own
        return task if task in shipped else None

    sources = [source(sample) for sample in stored]
    patterns = {name: entry_pattern(read_word_list(name)) for name in set(sources) if name}
    return [
        len(set(patterns[name].findall(sample.continuation))) if name else None
        for name, sample in zip(sources, stored, strict=True)
    ]
