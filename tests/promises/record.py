"""Records what a release promises. Run it once, at that release: python -m tests.promises.record RELEASE"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import jaxctrl
from tests import helpers
from tests.promises import jobs, surface

RELEASES = helpers.DATA / "releases"
RECORDS = [{"prompt": "x", "require": "ab", "length": 6}, {"prompt": "", "guide": "q, r", "temperature": 0}]
PROMPTS = [{"prompt": "one ", "id": 1, "tokens": "mine"}, {"prompt": "", "score": 2}, {"prompt": "é and a longer one"}]


def read(release, name):
    return json.loads((RELEASES / release / f"{name}.json").read_text())


def lay_out(scratch):
    """The stored files that belong to no one release."""
    shutil.unpack_archive(helpers.DATA / "run_format_1.zip", scratch)
    for path in helpers.DATA.glob("ab_format_1.*"):
        shutil.copy(path, scratch)


def resume_maskgan(scratch):
    """Finishes the stored run, and returns its best measures and all that it logged."""
    settings = json.loads((scratch / "run" / "run.json").read_text())["settings"]
    best = jaxctrl.train_maskgan(scratch / "corpus.txt", scratch / "run", config=settings)
    return {"best": best, "metrics": list(map(json.loads, (scratch / "run/metrics.jsonl").read_text().splitlines()))}


def record(folder, scratch):
    lay_out(scratch)
    (scratch / "files").mkdir()
    with contextlib.chdir(scratch / "files"):
        helpers.save_model(Path("gpt2"))
        helpers.save_llama(Path("llama"))
        helpers.save_head(Path("head.pt"))
        helpers.save_json_lines(Path("prompts.jsonl"), PROMPTS)
        jaxctrl.train_head(helpers.save_labelled(Path("labelled.tsv")), "head", model="gpt2")
        helpers.save_json_lines(Path("rows.jsonl"), RECORDS)
        jaxctrl.finetune("labelled.tsv", "codes", model="gpt2", steps=2, batch_size=4, rank=2)
        Path("codes/curves.png").unlink()
        for path in Path("codes").rglob("commit_success.txt"):
            path.write_text("")  # Orbax notes its full path there.
        Path("words.txt").write_text("a\nb\ncd\ne f\n")
        budget = "--strengths 2 --min-dist 0 --max-nats 99 --max-perplexity 99 --length 4"
        jobs.run(f"tune x --head head:early --topic words.txt --method weighted {budget} --json")
        Path("control.html").unlink()
        # These name a model's folder by its full path, which is gone once this has run.
        for path in map(Path, ("control.json", "codes/adapter_config.json")):
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
        for name, flags in jobs.SAMPLE_FILES.items():
            jobs.run(f"generate {flags} --out {name}.jsonl")
        shutil.make_archive(str(folder / "files"), "zip")
    manual = "\n".join(path.read_text() for path in (helpers.ROOT / "README.md", *helpers.ROOT.glob("docs/**/*.md")))
    names = surface.documented(surface.names(), manual)
    for name, value in {"names": names, "commands": surface.commands(), "jobs": jobs.SAMPLE_FILES}.items():
        lines = (f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    release = RELEASES / sys.argv[1]
    release.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        record(release, Path(temporary))
