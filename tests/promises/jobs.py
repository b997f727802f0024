"""Commands whose files and output a release records. They run in a copy of that release's folder."""

import contextlib
import io
import json
import logging

from jaxctrl.cli.app import main

_SMALL = "--model gpt2 --prompts prompts.jsonl --samples 2 --length 8 --batch-size 4"

SAMPLE_FILES = {
    "plain": f"{_SMALL} --top-k 0 --min-p 0.1 --temperature 0.7 --logit-bias a=2 --min-length 3",
    "phrases": f"{_SMALL} --topic words.txt@2 --words ab,q --strength 8 --keep 1 --min-dist 0 --log-probs",
    "vector": f"{_SMALL} --head head:early --words a,b --method vector --strength 3",
    "records": f"{_SMALL} --prompts rows.jsonl --ban words.txt --stop !",
    "chat": f"{_SMALL} --model llama --system be --words a,b --method weighted",
    "codes": f"{_SMALL} --adapter codes --code early",
    "control": f"{_SMALL} --control control.json",
}
"""Flags of `generate`."""

_UNJUDGED = "--judge none --perplexity-model gpt2 --json"
_WEIGHTED = "--model gpt2 --words a,b --method weighted --length 4"

OUTPUTS = {
    "generate": f"generate x {_WEIGHTED} --json",
    "tune": f"tune x {_WEIGHTED} --strengths 0.5 --min-dist 0 --max-perplexity 99 --out new.json --json",
    "run-pplm": "run-pplm -M gpt2 -B words.txt --length 3 --json",
    "head train": "head train labelled.tsv --model gpt2 --out new_head --json",
    "head test": "head test head labelled.tsv --json",
    "evaluate": f"evaluate vector.jsonl plain.jsonl {_UNJUDGED}",
    "evaluate continuations": f"evaluate vector.jsonl {_UNJUDGED} --protocol continuations",
    "evaluate per sample": f"evaluate vector.jsonl {_UNJUDGED} --per-sample",
    "ab tally": "ab tally ../ab_format_1.csv --json",
    "maskgan fill": "maskgan fill ../run ___-sat-___ --samples 4 --json",
    "maskgan sample": "maskgan sample ../run --samples 4 --json",
    "maskgan evaluate": "maskgan evaluate ../run --samples 8 --json",
}
"""Commands that print JSON."""


def run(command):
    """The JSON lines that a command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main(command.split())
        except SystemExit as stop:
            assert not stop.code, command
        finally:
            logger = logging.getLogger("jaxctrl")
            logger.handlers, logger.propagate = [], True
    return [json.loads(line) for line in printed.getvalue().splitlines()]
