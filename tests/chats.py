"""A tiny chat model with room for tools, and templates that write calls in each of the usual ways."""

import dataclasses

import jaxctrl
from tests import helpers

PLAIN = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
_WITH_CALLS = (
    "{% for t in tools or [] %}t:{{ t.function.name }}<|endoftext|>{% endfor %}"
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% for c in m.tool_calls or [] %}CALL{% endfor %}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
TAGGED = _WITH_CALLS.replace(
    "CALL",
    '{{ "" if loop.first else "\\n" }}<c>\n{"name": "{{ c.function.name }}", '
    '"arguments": {{ c.function.arguments | tojson }}}\n</c>',
)
BARE = _WITH_CALLS.replace(
    "CALL",
    '{{ "" if loop.first else raise_exception("One call") }}'
    '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}',
)
XML = _WITH_CALLS.replace("CALL", "<f={{ c.function.name }}>{{ c.function.arguments.values() | list }}</f>")

SCHEMAS = {
    "add": {
        "type": "object",
        "properties": {"to": {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True, "maxItems": 3}},
        "required": ["to"],
    },
    "say": {"type": "object", "properties": {"it": {"$ref": "#/$defs/word"}}, "required": ["it"]}
    | {"$defs": {"word": {"type": "string", "maxLength": 3}}},
    "wait": {"type": "object", "properties": {}},
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": own}} for name, own in SCHEMAS.items()]


def chat_model(folder, template):
    pretrained = jaxctrl.load_model(folder)
    pretrained.tokenizer.chat_template = template
    return dataclasses.replace(pretrained, name="tiny")


def indifferent_model(folder, template):
    """Finds all tokens equally likely, so that a logit bias alone decides what it writes."""
    weights, config = helpers.random_llama(max_position_embeddings=1152)
    weights["model.norm.weight"][:] = 0
    return dataclasses.replace(chat_model(folder, template), model=jaxctrl.Llama.from_params(weights, config))


def favouring(text):
    """A logit bias under which a random model often writes these characters."""
    return {str(helpers.TOKENS.index(character.replace("\n", "Ċ"))): 7.0 for character in text}
