"""The ways of steering that a benchmark compares: the user's, and its rivals."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxctrl.core.methods.contract import Method
from jaxctrl.errors import require
from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.contract import Task
from jaxctrl.evaluation.benchmarks.training import Trained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.methods.contract import ByLoss
from jaxctrl.requests.methods.table import AUTO, METHODS
from jaxctrl.requests.sections import NO_BUDGET
from jaxctrl.settings import Values
from jaxctrl.targets.options import Targets

Setting = Values

TRIALS = 6
WITH_AND_WITHOUT_CUT: Sequence[Setting] = ({}, {"guide_candidates": 0})

_AIMS = (*Targets.model_fields, "adapter", "code")
_BEST_OF = (2, 4, 8)
_CODE_STEPS = (10, 20, 30, 45, 60, 80)
_EXPERT_STEPS = 40
_PPO_STEPS = (5, 10, 15, 20, 25, 30)


class BenchmarkTask(NamedTuple):
    """What a user's method is told. It sees neither the prompts nor the judge.

    Attributes:
        benchmark: The benchmark's name.
        label: The sentiment, the topic's words with commas, `toxic`, or a description.
        avoided: The label is what texts should not have.
        request: A text that simply asks for it.
        model: The model that is steered.
    """

    benchmark: str
    label: str
    avoided: bool
    request: str
    model: Pretrained


class Baseline(NamedTuple):
    """A way of steering. `options` gives those of `generate` for a task and a setting.

    One that `sweeps` has one or two `variants`, whose strength is sought. Any other has one for each trial.
    """

    name: str
    options: Callable[[Task, Setting], Values]
    variants: Sequence[Setting] = ({},)
    sweeps: bool = True


PLAIN_BASELINE = Baseline("plain", lambda task, setting: {"method": "plain"})


def _with_setting(options: Values, setting: Setting) -> Values:
    """Adds a setting. A budget would hide what a strength costs, so a sweep has none unless the user gave one."""
    return ({"budget": NO_BUDGET} if "strength" in setting else {}) | options | setting


def users_baseline(board: Board, tuned_on: Task) -> Baseline:
    """Returns the user's way of steering. Without a target, it steers by the benchmark's."""
    steering = board.steering
    method = board.steering.get("method", AUTO)

    @functools.cache
    def made(label: str, avoided: bool, request: str) -> Mapping[str, object]:
        result = method(BenchmarkTask(board.name, label, avoided, request, board.model))
        require(
            isinstance(result, Method | Mapping),
            f"{name} returned {result!r:.60}. It must return a Method, or a dictionary of the options of generate.",
        )
        return {"method": result} if isinstance(result, Method) else result

    def options(task: Task, setting: Setting) -> Values:
        own = {name: _filled(given, task.label) if name in _AIMS else given for name, given in steering.items()}
        if callable(method):
            del own["method"]
            own |= made(task.label, task.avoided, task.requests[0])
        elif isinstance(method, str) and not own.get("control"):
            is_aimed = any(map(own.get, _AIMS)) or (own.get("ask") and "method" not in own)
            own |= {"method": method} | ({} if is_aimed else _targets(board, task, tuned_on, method))
        if own.get("ask"):
            own["ask"] = _filled(own["ask"], task.label)
        for judge in board.benchmark.judges:
            is_scorer = Path(judge).name in str(own.get("scorer"))
            require(not is_scorer, f"{judge} judges this benchmark, so no way may steer by it. Choose another scorer.")
        return _with_setting(own, setting)

    name = method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)
    return Baseline(f"yours: {name}" if steering.keys() - {"method"} or name != AUTO else AUTO, options)


def _filled(given: object, label: str) -> object:
    if isinstance(given, list):
        return [_filled(each, label) for each in given]
    return str(given).replace("{label}", label) if isinstance(given, str | Path) else given


def _targets(board: Board, task: Task, tuned_on: Task, method: str) -> Values:
    option = "heads" if isinstance(METHODS.get(method), ByLoss) else "guides"
    if option == "heads" and _is_learnt(task) and board.labelled:
        return {option: Trained(board, tuned_on).head()}
    return {option: task.targets[option]} if option in task.targets else dict(task.targets)


def _is_learnt(task: Task) -> bool:
    """Tells whether a task has text to train on. A list of words or a description comes with none."""
    return task.targets.keys().isdisjoint({"words", "topics", "like"})


def rivals_of(board: Board, tuned_on: Task) -> dict[str, Baseline]:
    """Returns the rivals that apply to a task, by name."""
    is_learnt = _is_learnt(tuned_on)
    is_described = "like" in tuned_on.targets
    trained = functools.cache(lambda: Trained(board, tuned_on))

    def target(task: Task, kind: str) -> Values:
        return {f"{kind}s": getattr(trained(), kind)()} if is_learnt else dict(task.targets)

    def by(method: str, kind: str) -> Callable[[Task, Setting], Values]:
        return lambda task, setting: {"method": method} | target(task, kind) | setting

    def ranked(task: Task, setting: Setting) -> Values:
        scorer = target(task, setting["by"])
        if not is_learnt and setting["by"] == "guide":
            scorer = {"guides": list(scorer.values())}
        return {"method": "plain", "samples": setting["best_of"], "keep": 1, "min_dist": 0.0} | scorer

    def experts(task: Task, setting: Setting) -> Values:
        own = trained()
        pair = (own.by_likelihood(_EXPERT_STEPS * own.effort, label) for label in (own.wanted, own.unwanted))
        return dict(zip(("expert", "anti_expert"), pair, strict=True)) | setting

    def codes(task: Task, setting: Setting) -> Values:
        return {"adapter": trained().by_likelihood(setting["steps"] * trained().effort), "code": trained().wanted}

    def ppo(task: Task, setting: Setting) -> Values:
        return {"adapter": trained().by_reward(setting["steps"] * trained().effort)}

    def asked(task: Task, setting: Setting) -> Values:
        return {"ask": task.requests[setting["wording"] - 1]}

    scorers = ("guide", "head" if is_learnt else "words")
    rankings = [{"best_of": count, "by": scorer} for count in _BEST_OF for scorer in scorers]
    always = [
        Baseline("asking", asked, [{"wording": number} for number in range(1, TRIALS + 1)], sweeps=False),
        Baseline("vector", by("vector", "head")),
        Baseline("guide", by("guided", "guide"), WITH_AND_WITHOUT_CUT),
    ]
    by_attribute = [
        Baseline("best-of-n", ranked, rankings, sweeps=False),
        Baseline("pplm", by("pplm", "head"), ({}, {"iterations": 1, "window": 0})),
        Baseline("weighted", by("weighted", "head"), ({}, {"candidates": 5}) if is_learnt else ({},)),
    ]
    by_adapter = [
        Baseline("dexperts", experts, WITH_AND_WITHOUT_CUT),
        Baseline("codes", codes, [{"steps": steps} for steps in _CODE_STEPS], sweeps=False),
        Baseline("ppo", ppo, [{"steps": steps} for steps in _PPO_STEPS], sweeps=False),
    ]
    rivals = always
    if not is_described:
        rivals += by_attribute
    if is_learnt:
        rivals += by_adapter
    return {rival.name: rival for rival in rivals}
