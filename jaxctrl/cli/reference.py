"""Writes what follows from the declarations of the settings: docs/settings.md, and the keywords' types."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxctrl import option_types
from jaxctrl.cli.flags import FINETUNE_FLAGS, OPTIONS, SCRIPT_FLAGS, Declaration, shown
from jaxctrl.cli.pplm_script.flags import ScriptFlags
from jaxctrl.maskgan.training.presets import DEFAULT_PRESET, PRESETS
from jaxctrl.maskgan.training.settings import STAGES, RunSettings
from jaxctrl.requests.options import SECTIONS, CheckedOptions, CheckedRowOptions
from jaxctrl.settings import Checked
from jaxctrl.training.finetuning.settings import FinetuneSettings

_OPENING = """\
# Settings

`make docs` writes this page from the code. `generate` and `tune` take the flags up to `run-pplm`'s. In Python they
are the keywords of `generate`, `generate_to_file`, `stream`, `tune` and `Engine`, and `jaxctrl.Options` is their type.
[`fill`](guarantees.md#filling-blanks) takes most of them.
"""

_KEYWORDS_OPENING = '''\
"""The types of the keyword arguments. `make docs` writes this file from the declarations of the settings."""

from typing import Literal, TypedDict

from jaxctrl.option_types import (
{})
'''
_KEYWORDS: dict[str, tuple[type[Checked], str]] = {
    "RowOptions": (CheckedRowOptions, "The keyword arguments of `Engine.submit`, which can differ by request."),
    "Options": (CheckedOptions, "The keyword arguments of `generate`, `stream`, `fill`, `tune` and `Engine`."),
    "FinetuneOptions": (FinetuneSettings, "The further keyword arguments of `finetune`."),
    "ScriptOptions": (ScriptFlags, "The keyword arguments of `run_pplm`."),
}


def _table(declarations: Mapping[str, Declaration]) -> Iterator[str]:
    has_flags = any(declaration.spellings[0] for declaration in declarations.values())
    columns = (
        ["Name", "Flag", "Default", "Allowed", "Meaning"] if has_flags else ["Name", "Default", "Allowed", "Meaning"]
    )
    yield f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"
    for name, declaration in declarations.items():
        cells = {
            "Name": f"`{name}`",
            "Flag": f"`{declaration.usage}`" if declaration.takes else "",
            "Default": declaration.default,
            "Allowed": declaration.limits,
            "Meaning": declaration.description,
        }
        yield "| " + " | ".join(cells[column].replace("|", "\\|") for column in columns) + " |"
    yield ""


def lines() -> Iterator[str]:
    """Yields docs/settings.md."""
    yield _OPENING
    for title, section in SECTIONS.items():
        yield f"## {title}\n\n{inspect.getdoc(section)}"
        yield from _table({name: OPTIONS[name] for name in section.model_fields})
    yield "## run-pplm\n\nThe flags of [the authors' script](authors-script.md), and the keywords of `run_pplm`."
    yield from _table(SCRIPT_FLAGS)
    yield "## finetune\n\nFlags and keywords. `only` is for labelled text, and those after it are for PPO."
    yield from _table(FINETUNE_FLAGS)
    yield "## MaskGAN\n\nThe keys of `maskgan train --config`, with the values of the preset `cpu`."
    preset = RunSettings().overridden(PRESETS[DEFAULT_PRESET])
    yield from _table(_with_values(preset))
    for stage in STAGES:
        yield f"### [{stage}]"
        yield from _table(_with_values(getattr(preset, stage)))


def _with_values(settings: Checked) -> dict[str, Declaration]:
    """Describes a MaskGAN table's own settings, with their values as the defaults."""
    return {
        name: Declaration.of(field, "")._replace(default=shown(getattr(settings, name)))
        for name, field in type(settings).model_fields.items()
        if name not in STAGES
    }


def keywords() -> str:
    """Returns jaxctrl/keywords.py."""
    classes = []
    for name, (settings, about) in _KEYWORDS.items():
        types = {field: text for base in reversed(settings.__mro__) for field, text in _annotations(base).items()}
        body = "".join(f"    {field}: {text}\n" for field, text in sorted(types.items()))
        classes.append(f'\n\nclass {name}(TypedDict, total=False):\n    """{about}"""\n\n{body}')
    used = sorted(
        name for name in vars(option_types) if name != "Literal" and re.search(rf": {name}\b", "".join(classes))
    )
    return _KEYWORDS_OPENING.format("".join(f"    {name},\n" for name in used)) + "".join(classes)


def _annotations(settings: type) -> dict[str, str]:
    """Returns the types of a class's own fields as its source spells them."""
    if not issubclass(settings, Checked) or settings is Checked:
        return {}
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(settings))).body
    fields = [node for node in ast.iter_child_nodes(definition) if isinstance(node, ast.AnnAssign)]
    return {ast.unparse(field.target): ast.unparse(field.annotation).replace("'", '"') for field in fields}


if __name__ == "__main__":
    Path("docs/settings.md").write_text("\n".join(lines()), encoding="utf-8")
    Path("jaxctrl/keywords.py").write_text(keywords(), encoding="utf-8")
