"""The guarantees, on printed text. It shares no code with the automata."""

import functools
import unicodedata

import regex

LETTER = r"[[\p{L}\p{M}\p{Nd}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"


@functools.lru_cache(1024)
def plain(text):
    def caseless(letters):
        return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", letters[0]).casefold())

    text = regex.sub(r"[\p{Cf}\p{Variation_Selector}]", "", text)
    text = regex.sub(r"[^\p{So}\p{No}\p{Sk}]+", caseless, text)
    text = regex.sub("i\N{COMBINING DOT ABOVE}+", "i", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return unicodedata.normalize("NFC", regex.sub(r"\s+", " ", text))


@functools.cache
def expression(entry):
    entry = plain(entry)
    starts_word, ends_word = (regex.match(LETTER, end, regex.V1) for end in (entry[0], entry[-1]))
    return regex.compile(
        f"(?<!{LETTER})" * bool(starts_word) + regex.escape(entry) + f"(?!{LETTER})" * bool(ends_word), regex.V1
    )


def holds(text, entry, prompt=""):
    """A match counts if it ends after the prompt."""
    matches = expression(entry).finditer(plain(prompt + text), overlapped=True)
    return any(match.end() > len(plain(prompt)) for match in matches)


def are_in_order(text, require):
    """Each ends after the one before. An entry that is given twice counts once."""
    end = 0
    for choices in dict.fromkeys(frozenset(map(plain, entry.split("|"))) for entry in require):
        ends = (match.end() for each in choices for match in expression(each).finditer(plain(text), overlapped=True))
        if (end := min((own for own in ends if own > end), default=None)) is None:
            return False
    return True


def faults(text, require=(), ban=(), stop=(), whole_sentences=False, prompt="", in_order=False):
    found = [f"lacks {entry}" for entry in require if not any(holds(text, choice) for choice in entry.split("|"))]
    found += ["is out of order"] * (in_order and not are_in_order(text, require))
    found += [f"has {entry}" for entry in ban if holds(text, entry) or holds(text, entry, prompt)]
    found += [f"goes past {each}" for each in stop if (each in text if each.isspace() else holds(text, each))]
    return found + ["ends midway"] * (whole_sentences and not regex.search(r"""[.!?]["')\]*]*\Z""", text))
