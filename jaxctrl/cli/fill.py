"""`jaxctrl fill`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from jaxctrl.cli import runtime, terminal
from jaxctrl.cli.flags import OPTIONS, with_flags
from jaxctrl.cli.generate import refuse_failures
from jaxctrl.errors import require
from jaxctrl.io.json_lines import line_of
from jaxctrl.io.templates import Template, read_templates
from jaxctrl.io.text import harmless
from jaxctrl.requests.presets import FILL_DEFAULTS, NOT_FOR_FILL

if TYPE_CHECKING:
    from jaxctrl.engine.filling import Fill

_OPTIONS = OPTIONS | {name: OPTIONS[name]._replace(default=str(value)) for name, value in FILL_DEFAULTS.items()}


@with_flags(_OPTIONS, without=NOT_FOR_FILL)
def command(
    template: Annotated[
        str | None, typer.Argument(metavar="TEMPLATE", help="A text with ___ for a word, or ___{2,6} for two to six.")
    ] = None,
    templates: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Templates: one a line, JSON Lines or a table.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each sample.")] = False,
    **options: object,
) -> None:
    """Fill in blanks with a pretrained model, heeding the text on both sides."""
    require(
        (template is None) != (templates is None), 'Give either a template, like "The ___ sat down.", or --templates.'
    )
    given = read_templates(templates) if templates else [template or ""]
    runtime.start_generating(options, given)
    from jaxctrl.engine.filling import fills_of

    failed = 0
    with terminal.progress() as report:
        for filled in fills_of(given, options, lambda now: report("Samples", *now)):
            failed += filled.text is None
            if as_json:
                print(line_of(filled.record()), end="", flush=True)
            elif filled.text is not None:
                terminal.show(_coloured(filled))
    refuse_failures(failed)


def _coloured(filled: "Fill") -> Text:
    first, *between, last = map(harmless, Template.parse(filled.template).pieces)
    pieces = [*(piece or " " for piece in between), last]
    pairs = zip(filled.fills, pieces, strict=True)
    return Text.assemble(first, *(part for fill, piece in pairs for part in ((fill, "bold green"), piece)))
