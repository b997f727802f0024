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

PROMPTS = [{"prompt": "one ", "id": 1, "tokens": "mine"}, {"prompt": "", "score": 2}, {"prompt": "é and a longer one"}]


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
        Path("words.txt").write_text("a\nb\ncd\ne f\n")
        budget = "--strengths 2 --min-dist 0 --max-perplexity 99 --length 4"
        jobs.run(f"tune x --head head:early --topic words.txt --method weighted {budget} --json")
        Path("control.html").unlink()
        # A control names a model's folder by its full path, which is gone once this has run.
        Path("control.json").write_text(Path("control.json").read_text().replace(f"{Path.cwd()}/", ""))
        for name, flags in jobs.SAMPLE_FILES.items():
            jobs.run(f"generate {flags} --out {name}.jsonl")
        shutil.make_archive(str(folder / "files"), "zip")
        outputs = {name: jobs.run(command) for name, command in jobs.OUTPUTS.items()}
    recorded = {"names": surface.names(), "commands": surface.commands(), "outputs": outputs}
    for name, value in (recorded | {"maskgan": resume_maskgan(scratch)}).items():
        lines = (f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    release = helpers.DATA / "releases" / sys.argv[1]
    release.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        record(release, Path(temporary))
