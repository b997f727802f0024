"""An instruction's vector against simply asking, on the tasks of the chat benchmark.

    python experiments/chat_control.py chat_questions.txt

Each way has as many trials on the tuning questions. Its setting is the one with the most replies that have the
attribute and answer the question. The defaults, which need no training, are not tuned.
"""

import sys
from pathlib import Path
from typing import Any

import protocol

import jaxctrl
from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.contract import Task, prompts_of, samples_of
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals

STRENGTHS = (1.0, 1.3, 1.6, 2.0)


def measures(board: Board, task: Task, options: dict[str, Any]) -> dict[str, Any]:
    parts = [(task, board.writer.samples(task, options))]
    benchmark = board.benchmark
    own: Any = {"control": benchmark.control(parts, board.meters), "nats": [each.kl for each in samples_of(parts)]}
    estimates = {name: bootstrap(values, prompts_of(parts)) for name, values in own.items()}
    return with_intervals(estimates | benchmark.measures(parts, board.meters))


def tuned(board: Board, task: Task, trials: list[dict[str, Any]]) -> dict[str, Any]:
    def merit(options: dict[str, Any]) -> tuple[float, float]:
        result = measures(board, task, options)
        print(task.name, options, {name: result[name] for name in result["intervals"]}, file=sys.stderr)
        return result["both"], -result["nats"]

    return max(trials, key=merit)


def main() -> None:
    parser = protocol.parser(__doc__, "HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("questions", type=Path)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    unset: Any = dict.fromkeys(("prompts", "train", "perplexity_model", "on_progress"))
    board = Board("chat", arguments.out, {"model": arguments.model}, data=arguments.questions, size="small", **unset)
    tuning = board.rows("tune", None)
    rows = []
    for name, (task,) in board.rows("report", None).items():
        vector = arguments.out / f"{protocol.digest([arguments.model, task.requests[0]])}.safetensors"
        if not vector.exists():
            jaxctrl.train_vector(task.requests[0], vector, model=board.model)
        on_tuning = task._replace(prompts=tuning[name][0].prompts)
        ways = {
            "Plain": {"method": "plain"},
            "Asking": tuned(board, on_tuning, [{"ask": request} for request in task.requests[: len(STRENGTHS)]]),
            "The defaults": {"guides": "sentiment:negative"} if name == "sentiment" else dict(task.targets),
            "Vector": tuned(board, on_tuning, [{"vectors": str(vector), "strength": each} for each in STRENGTHS]),
        }
        for way, options in ways.items():
            result = measures(board, task, options)
            shares = {key: protocol.with_interval(result, key, 100) for key in ("control", "answers", "both")}
            setting = options.get("ask") or options.get("strength", "")
            rows.append({"task": name, "way": way, "setting": setting} | shares | {"nats": f"{result['nats']:.1f}"})
    protocol.print_table(rows)


if __name__ == "__main__":
    main()
