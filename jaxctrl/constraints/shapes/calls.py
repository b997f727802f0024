"""The texts of valid calls of tools, as an expression."""

from jaxctrl.constraints.shapes.expressions import QUOTE, Expression, either, optional, repeat, sequence, spelt
from jaxctrl.constraints.shapes.tools import Toolkit
from jaxctrl.errors import explained


def calls_expression(toolkit: Toolkit, prompt: str) -> Expression:
    """Matches one valid call, or several. Their excerpts are those of the `prompt`."""
    from jaxctrl.constraints.shapes import schemas  # jsonschema is slow to import.

    spelling = toolkit.format
    calls = []
    for name, schema in toolkit.schemas().items():
        with explained(f"The tool {name}"):
            calls.append(sequence(_fixed(name + spelling.before_arguments), schemas.valid_under(schema, prompt)))
    call = either(*calls)
    if not toolkit.takes_several:
        return sequence(_fixed(spelling.opening), call, _fixed(spelling.closing))
    more = repeat(sequence(_fixed(spelling.between or ""), call))
    # A model that starts a new line may mean to go on in words. That line must not commit it to another call.
    return sequence(_fixed(spelling.opening), call, more, _fixed(spelling.closing), optional(_fixed(spelling.gap)))


def _fixed(text: str) -> Expression:
    return spelt(QUOTE if character == '"' else ord(character) for character in text)
