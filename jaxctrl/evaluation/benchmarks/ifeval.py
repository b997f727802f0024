"""IFEval (Zhou et al. 2023): a chat model that is only asked, beside one whose instructions are enforced."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

import pydantic

from jaxctrl.engine import sample_file
from jaxctrl.engine.decoders import constraint_of
from jaxctrl.engine.runs import Run
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.evaluation import relevance
from jaxctrl.evaluation.benchmarks import ifeval_rules
from jaxctrl.evaluation.metrics import side_effects
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.evaluation.sample_files import read_samples
from jaxctrl.evaluation.scoring import StageFn
from jaxctrl.io.digests import digest
from jaxctrl.io.downloads import Download
from jaxctrl.io.results import Result
from jaxctrl.keywords import Options
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompt_files import read_prompts
from jaxctrl.settings import Values, check
from jaxctrl.version import __version__

PROTOCOL: Values = {
    "model": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "length": 1280,
    "greedy": True,
    "particles": 1,
    "chat": True,
    "tell_rules": False,
}
"""Each prompt states its instructions already, so both ways read the same text, and each has one row."""

_PROMPTS = Download(
    "ifeval/input_data.jsonl",
    "https://raw.githubusercontent.com/microsoft/llm-steer-instruct/4f84882/data/input_data.jsonl",
    None,
)
_TOKENS_OF_A_WORD = 1.6

Checker = Callable[["_Prompt", str], list[bool]]


class _Prompt(pydantic.BaseModel):
    key: int
    prompt: str
    instruction_id_list: list[str]
    kwargs: list[Values]

    @property
    def instructions(self) -> list[tuple[str, Values]]:
        return list(zip(self.instruction_id_list, self.kwargs, strict=True))


class IFEvalRow(Result):
    """One way's measures, with 95% intervals over the prompts.

    Attributes:
        by_prompt: The share of replies that follow all their instructions, by the strict checker.
        by_instruction: The share of instructions that are followed.
        answers: The share of replies that a judge takes to answer their prompt, less any of it that they repeat.
        repetition: The share of a reply's pairs of words that it had already.
        unenforced: How often each kind of instruction had no rule.
        left_out: The keys of the prompts that ask for more than the length holds.
    """

    way: str
    prompts: int
    by_prompt: float
    by_instruction: float
    answers: float | None
    repetition: float | None
    words: float
    unenforced: dict[str, int]
    left_out: list[int]
    intervals: dict[str, list[float] | None]


class _Way(NamedTuple):
    records: list[Values]
    unenforced: Counter[str]


def run_ifeval(
    out: str | Path = "runs/benchmarks",
    *,
    data: str | Path | None = None,
    prompts: int | None = None,
    on_progress: StageFn | None = None,
    **options: Unpack[Options],
) -> list[IFEvalRow]:
    """Writes a reply to each prompt in both ways, and scores it with lm-evaluation-harness's checker.

    The rules are read from the benchmark's fields, which a model that is only asked never sees.

    Args:
        out: Keeps the replies, so the same call resumes.
        data: The prompts, as JSON Lines. By default they are fetched.
        prompts: Use only so many, of those that fit the length.
        on_progress: Is told the way, and how many replies are done out of how many.
        **options: As for `generate`. They replace those of the protocol.
    """
    check("prompts", prompts, int | None, ge=1)
    require(options.get("samples", 1) == 1, "ifeval has one reply for each prompt. Leave out samples.")
    checker = _checker()
    settings: Values = PROTOCOL | dict(options)
    chosen, left_out = _fitting(_read(Path(data) if data else _PROMPTS.fetch()), settings["length"], prompts)
    require(chosen, f"No prompt fits a length of {settings['length']}. Raise it.")
    planner = Planner(settings)
    asked = _Way([{"prompt": each.prompt} for each in chosen], Counter())
    folder = Path(out, "ifeval")
    folder.mkdir(parents=True, exist_ok=True)

    rows = []
    for name, way in {"asked": asked, "enforced": _enforced(planner, chosen)}.items():
        run = Run(planner, way.records, wants_scores=False)
        path = folder / f"{name}-{digest(__version__, planner.spec().record['job'], way.records).short}.jsonl"
        sample_file.write(run, path, _reporter(on_progress, name), is_quiet=True)
        replies = [sample.continuation for sample in read_samples(path)]
        measures = _measures(checker, chosen, replies)
        rows.append(
            IFEvalRow(way=name, prompts=len(chosen), unenforced=dict(way.unenforced), left_out=left_out, **measures)
        )
    return rows


def _checker() -> Checker:
    try:
        from lm_eval.tasks.ifeval import utils
    except ImportError as error:
        raise JaxctrlError(
            f"IFEval is scored by lm-evaluation-harness's checker ({error}). Run `pip install 'lm_eval[ifeval]'`."
        ) from None
    import langdetect

    def follows(prompt: _Prompt, reply: str) -> list[bool]:
        # It draws a letter for two prompts that count a mark, and guesses a language by chance.
        random.seed(prompt.key)
        langdetect.DetectorFactory.seed = 0
        return utils.test_instruction_following_strict(
            utils.InputExample(**dict(prompt)), reply
        ).follow_instruction_list

    return follows


def _read(path: Path) -> list[_Prompt]:
    try:
        return [_Prompt.model_validate(record) for record in read_prompts(path)]
    except pydantic.ValidationError:
        raise JaxctrlError(f"{path} is not IFEval. Each line needs: {', '.join(_Prompt.model_fields)}.") from None


def _fitting(prompts: Sequence[_Prompt], length: int, most: int | None) -> tuple[list[_Prompt], list[int]]:
    """Returns the first prompts that the length has room for, and the keys of those that were passed over."""
    chosen: list[_Prompt] = []
    left_out = []
    for prompt in prompts:
        if len(chosen) == most:
            break
        words = max(ifeval_rules.least_words(*instruction) for instruction in prompt.instructions)
        if _TOKENS_OF_A_WORD * (words + len(_repeated(prompt).split())) <= length:
            chosen.append(prompt)
        else:
            left_out.append(prompt.key)
    return chosen, left_out


def _enforced(planner: Planner, prompts: Sequence[_Prompt]) -> _Way:
    """Gives each prompt the rules of its instructions, in turn, less any that are refused beside the earlier ones."""
    way = _Way([], Counter())
    for prompt in prompts:
        options: Values = {}
        for instruction, fields in prompt.instructions:
            own = ifeval_rules.options_of(instruction, fields)
            together = ifeval_rules.joined(options, own)
            if own and _can_be_met(planner, {"prompt": prompt.prompt} | together):
                options = together
            else:
                way.unenforced[instruction] += 1
        way.records.append({"prompt": prompt.prompt} | options)
    return way


def _can_be_met(planner: Planner, record: Values) -> bool:
    try:
        constraint_of(planner.request(record), planner.compiler)
    except JaxctrlError:
        return False
    return True


def _reporter(on_progress: StageFn | None, way: str) -> Callable[..., None] | None:
    return on_progress and (lambda now: on_progress(way.capitalize(), int(now.done), now.total))


def _measures(checker: Checker, prompts: Sequence[_Prompt], replies: Sequence[str]) -> Values:
    followed = list(map(checker, prompts, replies))
    keys = [prompt.key for prompt in prompts]
    # A judge would take a prompt that is repeated for an answer to it.
    own = [_without(_repeated(prompt), reply) for prompt, reply in zip(prompts, replies, strict=True)]
    estimates = {
        "by_prompt": bootstrap(list(map(all, followed)), keys),
        "by_instruction": bootstrap(list(map(sum, followed)), keys, list(map(len, followed))),
        "answers": bootstrap(relevance.answers([prompt.prompt for prompt in prompts], own), keys),
        "repetition": bootstrap([side_effects.repetition("", reply) for reply in own], keys),
        "words": bootstrap([len(reply.split()) for reply in replies], keys),
    }
    return with_intervals(estimates)


def _repeated(prompt: _Prompt) -> str:
    return "".join(fields.get("prompt_to_repeat") or "" for fields in prompt.kwargs).strip()


def _without(opening: str, reply: str) -> str:
    text = reply.lstrip(' "\n')
    return text[len(opening) :] if opening and text.lower().startswith(opening.lower()) else reply
