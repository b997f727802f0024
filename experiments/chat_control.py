"""Steering on top of asking, against asking alone, on the tasks of the chat benchmark.

    python experiments/chat_control.py chat_questions.txt

Asking has two wordings on the tuning questions. Each other way adds to the best wording, and has two strengths.
A way's setting is the one with the most replies that have the attribute and answer the question.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import protocol

import jaxctrl
from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.chat import verdicts
from jaxctrl.evaluation.benchmarks.contract import Task, prompts_of, samples_of
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals

WORDINGS = 2
STRENGTHS = (0.5, 1.0)

Options = dict[str, Any]


def outcomes(board: Board, task: Task, options: Options) -> dict[str, Any]:
    """Returns, for each reply, whether it has the attribute, whether it answers, whether both hold, and its cost."""
    parts = [(task, board.writer.samples(task, options))]
    has_it, answers = map(np.array, verdicts(parts, board.meters))
    nats = np.array([sample.kl for sample in samples_of(parts)])
    return {"has_it": has_it, "answers": answers, "both": has_it & answers, "nats": nats, "prompts": prompts_of(parts)}


def tuned(board: Board, task: Task, trials: list[Options]) -> Options:
    def merit(options: Options) -> tuple[float, float]:
        result = outcomes(board, task, options)
        means = {name: round(float(result[name].mean()), 2) for name in ("has_it", "answers", "both", "nats")}
        print(task.name, options, means, file=sys.stderr)
        return means["both"], -means["nats"]

    return max(trials, key=merit)


def ways_on_top(board: Board, task: Task, out: Path) -> dict[str, Options]:
    untrained = {"guides": "sentiment:negative"} if task.name == "sentiment" else dict(task.targets)
    ways: dict[str, Options] = {"Asking, and the built-in target": untrained}
    vector = out / f"{protocol.digest([board.model.name, task.requests[0]])}.safetensors"
    try:
        if not vector.exists():
            print(jaxctrl.train_vector(task.requests[0], vector, model=board.model), file=sys.stderr)
        ways["Asking, and its vector"] = {"vectors": str(vector)}
    except jaxctrl.JaxctrlError as refusal:
        print(f"{task.name}: {refusal}", file=sys.stderr)
    return ways


def main() -> None:
    parser = protocol.parser(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("questions", type=Path)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    unset: Any = dict.fromkeys(("prompts", "train", "perplexity_model", "on_progress"))
    board = Board("chat", arguments.out, {"model": arguments.model}, data=arguments.questions, size="small", **unset)
    tuning = board.rows("tune", None)
    rows = []
    for name, (task,) in board.rows("report", None).items():
        on_tuning = task._replace(prompts=tuning[name][0].prompts)
        asking = tuned(board, on_tuning, [{"ask": request} for request in task.requests[:WORDINGS]])
        ways = {"Asking": asking}
        for way, options in ways_on_top(board, task, arguments.out).items():
            ways[way] = tuned(board, on_tuning, [asking | options | {"strength": each} for each in STRENGTHS])

        asked = outcomes(board, task, asking)
        for way, options in ways.items():
            result = outcomes(board, task, options)
            result["gain"] = result["both"].astype(float) - asked["both"]
            shown = ("has_it", "answers", "both", "gain")
            estimates = with_intervals({key: bootstrap(result[key].tolist(), result["prompts"]) for key in shown})
            cells = {key: protocol.with_interval(estimates, key, 100) for key in shown}
            setting = options.get("strength") or options.get("ask", "")
            cells["nats"] = f"{result['nats'].mean():.0f}"
            rows.append({"task": name, "way": way, "setting": setting} | cells)
            print(rows[-1], file=sys.stderr)
    protocol.print_table(rows)


if __name__ == "__main__":
    main()
