"""From starting Python to the first token on a terminal."""

import compileall
import os
import pty
import subprocess
import sys
import time
from pathlib import Path

import jaxctrl

_THEIR_SCRIPT = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[1]), AutoModelForCausalLM.from_pretrained(sys.argv[1])
prompt = tokenizer("The lake", return_tensors="pt")
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=1, do_sample=True)[0]))
"""


def _seconds(*arguments: str | Path, **environment: str) -> float:
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("JAX_COMPILATION_CACHE_DIR", "USE_TORCH")
    }
    ours, theirs = pty.openpty()
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=theirs, stderr=subprocess.DEVNULL, env=inherited | environment
    ) as process:
        os.close(theirs)
        try:
            os.read(ours, 1)
            return time.perf_counter() - start
        except OSError:
            raise ChildProcessError("it printed nothing") from None
        finally:
            process.kill()
            os.close(ours)


def _command(folder: Path) -> list[str | Path]:
    return ["-m", "jaxctrl", "generate", "The lake", "--model", folder, "--topic", "space", "--method", "pplm"]


def steered(folder: Path, cache: Path) -> float:
    """The command prints the prompt together with its first token."""
    # pip has done this for transformers, and does it for any jaxctrl but a checkout.
    compileall.compile_dir(Path(jaxctrl.__file__).parent, quiet=1)
    return _seconds(*_command(folder), JAXCTRL_CACHE=str(cache))


def steered_again(folder: Path, cache: Path) -> float:
    """After a run that has finished, and so has filled the cache."""
    if not cache.exists():
        environment = os.environ | {"JAXCTRL_CACHE": str(cache)}
        subprocess.run([sys.executable, *_command(folder), "--length", "2"], env=environment, capture_output=True)
    return steered(folder, cache)


def with_transformers(folder: Path) -> float:
    return _seconds("-c", _THEIR_SCRIPT, folder)
