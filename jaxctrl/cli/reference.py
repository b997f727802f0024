"""Prints docs/settings.md from the declarations of the settings."""

import inspect
from collections.abc import Iterator, Mapping

from jaxctrl.cli.flags import FINETUNE_FLAGS, OPTIONS, SCRIPT_FLAGS, Declaration
from jaxctrl.maskgan.training.settings import STAGES, RunSettings
from jaxctrl.requests.options import SECTIONS

_OPENING = """\
# Settings

`make docs` writes this page from the code. `generate` and `tune` take the flags up to `run-pplm`'s. In Python they
are the keywords of `generate`, `generate_to_file`, `stream`, `tune` and `Engine`, and `jaxctrl.Options` is their type.
[`fill`](guarantees.md#filling-blanks) takes most of them.
"""


def _table(declarations: Mapping[str, Declaration]) -> Iterator[str]:
    has_flags = any(each.spellings[0] for each in declarations.values())
    yield f"\n| Name |{' Flag |' * has_flags} Default | Allowed | Meaning |\n{'|---' * (4 + has_flags)}|"
    for name, each in declarations.items():
        flag = f"`{', '.join(each.spellings)}{f' {each.metavar}' if each.metavar else ''}`" if each.takes else ""
        cells = [f"`{name}`", *[flag] * has_flags, each.default, each.limits, each.description]
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def lines() -> Iterator[str]:
    yield _OPENING
    for title, section in SECTIONS.items():
        yield f"## {title}\n\n{inspect.getdoc(section)}"
        yield from _table({name: OPTIONS[name] for name in section.__annotations__})
    yield "## run-pplm\n\nThe flags of [the authors' script](authors-script.md), and the keywords of `run_pplm`."
    yield from _table(SCRIPT_FLAGS)
    yield "## finetune\n\nFlags and keywords. `only` is for labelled text, and those after it are for PPO."
    yield from _table(FINETUNE_FLAGS)
    yield "## MaskGAN\n\nThe keys of `maskgan train --config`, with the values of the preset `cpu`."
    fields = RunSettings.model_fields
    yield from _table({name: Declaration.of(fields[name], "") for name in fields if name not in STAGES})
    for stage in STAGES:
        yield f"### [{stage}]"
        own = type(getattr(RunSettings(), stage)).model_fields
        yield from _table({name: Declaration.of(field, "") for name, field in own.items()})


if __name__ == "__main__":
    print("\n".join(lines()), end="")
