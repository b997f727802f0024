"""IFEval's instructions as our rules. The checker splits words and sentences its own way, so those have a margin."""

import math
import re
from typing import Any

from jaxctrl.settings import Values

_WORDS_MARGIN = 0.1
_SENTENCES_MARGIN = 0.15
_ANY_DIVIDER = r"/\*{3,}/"


def least_words(instruction: str, fields: Values) -> int:
    """Returns about how many words an instruction takes at the least."""
    if fields.get("relation") != "at least":
        return 0
    return fields["num_words"] if instruction.endswith("number_words") else 12 * fields.get("num_sentences", 0)


def options_of(instruction: str, fields: Values) -> Values:
    """Returns the options that enforce one instruction. They are empty for the reply's language, which no rule can."""
    match instruction.partition(":")[2]:
        case "existence":
            return {"require": [f'"{word}"' for word in fields["keywords"]]}
        case "forbidden_words":
            return {"ban": [f'"{word}"' for word in fields["forbidden_words"]]}
        case "english_lowercase":
            return {"case": "lower"}
        case "english_capital":
            return {"case": "upper"}
        case "quotation":
            return {"starts_with": '"', "ends_with": '"'}
        case "end_checker":
            return {"ends_with": fields["end_phrase"].strip()}
        case "repeat_prompt":
            return {"starts_with": fields["prompt_to_repeat"].strip() + "\n\n"}
        case "title":
            return {"starts_with": "<<", "count": [r"/<<[A-Za-z][^\n<>]+>>/=1.."]}
        case "json_format":
            return {"schema": {"type": "object"}}
        case "constrained_response":
            return {"regex": r"My answer is (yes|no|maybe)\."}
        case "nth_paragraph_first_word":
            opening = {"starts_with": fields["first_word"].capitalize()} if fields["nth_paragraph"] == 1 else {}
            return {"count": _counts(instruction, fields)} | opening
    counts = _counts(instruction, fields)
    return {"count": counts} if counts else {}


def joined(options: Values, more: Values) -> Values:
    """Returns the options of two instructions. Quotation marks go around another opening or closing."""
    both = options | more
    for name in options.keys() & more.keys():
        if isinstance(options[name], list):
            both[name] = options[name] + more[name]
        elif name in ("starts_with", "ends_with"):
            outer, inner = sorted((options[name], more[name]), key=lambda text: (text != '"', text == "<<"))
            both[name] = outer + inner if name == "starts_with" else inner + outer
    change = {"lower": str.lower, "upper": str.upper}.get(both.get("case", ""), str)
    return both | {name: change(both[name]) for name in ("starts_with", "ends_with") if name in both}


def _counts(instruction: str, fields: Values) -> list[str]:
    match instruction.partition(":")[2]:
        case "no_comma":
            return ["/,/=0"]
        case "number_words":
            return ["words" + _bound(fields["relation"], fields["num_words"], _WORDS_MARGIN)]
        case "number_sentences":
            return ["sentences" + _bound(fields["relation"], fields["num_sentences"], _SENTENCES_MARGIN)]
        case "number_bullet_lists":
            return [f"bullets={fields['num_bullets']}"]
        case "frequency" if fields["relation"] == "at least":
            return [f'"{fields["keyword"]}"' + _bound(fields["relation"], fields["frequency"])]
        case "frequency":
            return [_in_any_case(fields["keyword"]) + _bound(fields["relation"], fields["frequency"])]
        case "letter_frequency":
            return [_in_any_case(fields["letter"]) + _bound(fields["let_relation"], fields["let_frequency"])]
        case "capital_word_frequency":
            pattern = r"/ [A-Z]{2,}[ ,!?]/" if fields["capital_relation"] == "at least" else r"/(?a)\b[A-Z][A-Z0-9]*\b/"
            return [pattern + _bound(fields["capital_relation"], fields["capital_frequency"])]
        case "number_placeholders":
            return [rf"/\[[A-Za-z][^\n\[\]]+\]/={fields['num_placeholders']}.."]
        case "number_highlighted_sections":
            return [rf"/\*[A-Za-z][^\n*]+\*/={fields['num_highlights']}.."]
        case "postscript":
            return [rf"/(?i)\n{re.escape(fields['postscript_marker'])}\.? [a-z]/=1.."]
        case "multiple_sections":
            return [rf"/^{re.escape(fields['section_spliter'])} [0-9]/={fields['num_sections']}.."]
        case "two_responses":
            return [r"/[.!?\"]\s*\n\*{6}\n+[^\s*]/=1", f"{_ANY_DIVIDER}=..1"]
        case "number_paragraphs":
            dividers = fields["num_paragraphs"] - 1
            return [rf"/[.!?\"]\s*\n\*{{3}}\n+[^\s*]/={dividers}", f"{_ANY_DIVIDER}=..{dividers}", r"/\*{4}/=0"]
        case "nth_paragraph_first_word":
            return [f"paragraphs={fields['num_paragraphs']}", r"/\n[ \t]+\n|\n{4}/=0"]
    return []


def _bound(relation: str, number: Any, margin: float = 0.0) -> str:
    if relation == "at least":
        return f"={math.ceil(number * (1 + margin))}.."
    return f"=..{math.ceil((number - 1) * (1 - margin))}"


def _in_any_case(text: str) -> str:
    return f"/(?i){re.escape(text)}/"
