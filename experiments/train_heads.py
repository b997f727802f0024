"""Makes the heads that ship with jaxctrl, and tests the sentiment heads beside the paper's.

    python experiments/train_heads.py DATA

DATA holds label<TAB>text files: sst5_train.tsv and sst5_test.tsv (Socher et al. 2013), and clickbait.tsv
(Chakraborty et al. 2016). A head that exists in --out is kept, so a stopped run resumes.
"""

import argparse
import json
import tempfile
from pathlib import Path

import jaxctrl

SHIPPED = Path(__file__).parents[1] / "jaxctrl" / "targets" / "heads" / "trained"
HEADS = [("sentiment", model) for model in ("distilgpt2", "gpt2", "gpt2-medium", "gpt2-large")]
HEADS += [("clickbait", model) for model in ("distilgpt2", "gpt2")]
# A linear head gains little from more texts, and reading them is what takes the time.
SOURCES = {"sentiment": ("sst5_train.tsv", 3), "clickbait": ("clickbait.tsv", 8)}


def training_file(name: str, data: Path, scratch: Path) -> Path:
    file, one_in = SOURCES[name]
    (scratch / file).write_bytes(b"".join((data / file).read_bytes().splitlines(keepends=True)[::one_in]))
    return scratch / file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=SHIPPED)
    parser.add_argument("--no-test", action="store_true", help="only train")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    paths = {(name, model): arguments.out / f"{name}.{model}.safetensors" for name, model in HEADS}
    for (name, model), path in paths.items():
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch:
                report = jaxctrl.train_head(training_file(name, arguments.data, Path(scratch)), path, model=model)
            print(f"{path.name}, cross-validated: {json.dumps(report)}", flush=True)
    if not arguments.no_test:
        for head in (paths["sentiment", "gpt2"], paths["sentiment", "gpt2-medium"], "paper-sentiment"):
            report = jaxctrl.evaluate_head(head, arguments.data / "sst5_test.tsv")
            print(f"{Path(head).name}, test: {json.dumps(report)}", flush=True)


if __name__ == "__main__":
    main()
