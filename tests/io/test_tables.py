import csv
import io
import json
import logging

import pytest

from jaxctrl import JaxctrlError, read_prompts, read_word_list
from jaxctrl.io import text
from jaxctrl.io.labelled import read_labelled
from jaxctrl.maskgan.data.corpora import read_texts
from tests import helpers

ROWS = [
    ("very_good", 'She said "yes", twice; café'),
    ("bad", "Dull, long and loud"),
    ("very_good", '"Bravo'),
    ("bad", "Not a film for anybody"),
    ("very_good", 'A 12" record of joy"'),
    ("bad", "Slow from start to end"),
]


def saved(rows, delimiter, **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, **options).writerows(rows)
    return buffer.getvalue()


RAW = "".join(f"{label}\t{sentence}\n" for label, sentence in ROWS)
FORMS = {
    "raw tabs": RAW,
    "stray spaces and blank rows": RAW.replace("\t", " \t ").replace("\n", " \r\n\t\r\n"),
    "spreadsheet tabs": saved(ROWS, "\t"),
    "commas": saved(ROWS, ","),
    "semicolons, all quoted": saved(ROWS, ";", quoting=csv.QUOTE_ALL),
    "header": saved([("Label", "Text"), *ROWS], ","),
    "unknown header": saved([("verdict", "opinion"), *ROWS], ";"),
    "text first": saved([row[::-1] for row in ROWS], ","),
    "title": "My reviews\n\n" + RAW,
    "title with a comma": "Reviews, 2026\n" + saved([("class", "sentence"), *ROWS], ","),
    "other letter case": RAW.replace("very_good", "Very Good", 1).replace("bad", "BAD", 1),
    "pasted": RAW.replace(" ", "\xa0").replace("bad", "bad.", 1),
    "numbered": saved([(number, *row, "") for number, row in enumerate(ROWS)], "\t"),
    "fenced": f"```tsv\n{RAW}```\n",
    "json lines": "".join(json.dumps({"text": sentence, "label": label}) + "\n" for label, sentence in ROWS),
    "json list": json.dumps([{"label": label, "text": sentence} for label, sentence in ROWS], indent=1),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", FORMS)
def test_a_labelled_table_reads_the_same_however_it_was_saved(tmp_path, form, encoding):
    (path := tmp_path / "data.csv").write_bytes(FORMS[form].encode(encoding))
    for table in (read_labelled(path), read_texts(path)):
        assert list(zip(table.labels, table.texts, strict=True)) == ROWS


def test_skipped_lines_are_counted(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "data").write_text(FORMS["title"])
    assert read_labelled(tmp_path / "data").lines[0] == 3
    assert "1 line(s) above the table" in caplog.text


def test_only_cr_and_lf_end_a_row(tmp_path):
    (tmp_path / "data").write_text("a\tone\x85two\u2028three\x0cfour\rb\tfive")
    assert read_labelled(tmp_path / "data").texts == ["one\x85two\u2028three\x0cfour", "five"]


def test_no_headline_changes_under_our_reader():
    path = helpers.shared("clickbait.tsv")
    expected = [
        line.partition("\t")[2].replace("\xa0", " ").strip() for line in path.read_text().rstrip("\n").split("\n")
    ]
    assert read_labelled(path).texts == expected


def test_prose_with_commas_is_no_table(tmp_path):
    lines = [f"On day {day}, we walked {day} miles" for day in range(30)]
    (tmp_path / "prose").write_text("\n".join(lines))
    assert read_texts(tmp_path / "prose")[1:] == (lines, None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,one two\nb,three four\na,five, six\n", "line 3: there are 3 cells"),
        ('a,one two\nb,"three four\na,five six\n', "line 2: a quote is not closed"),
        ("a\tone two\nb\t\na\tthree four\n", "line 2: expected a label and a text"),
        ("a\tx\tone two\nb\ty\tthree four\na\tx\tfive six\n", "column_1 or column_2 could be the label"),
        ("one two\nthree four\n", "line 1: expected a label and a text"),
        ('{"label": "a", "text": "b"}\n[1]\n', "line 2: this is not a JSON object"),
        ("".join(f"{n}\ttext number {n}\n" for n in range(200)), "over 100 different labels"),
    ],
)
def test_an_ambiguous_table_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "data").write_text(content)
    with pytest.raises(JaxctrlError, match=f"data.*{message}"):
        read_labelled(tmp_path / "data")


@pytest.mark.parametrize(
    ("header", "message"),
    [("category,sentiment,text", "category or sentiment"), ("label,headline,body", "headline or body")],
)
def test_of_two_columns_that_could_serve_neither_is_taken(tmp_path, header, message):
    (tmp_path / "data.csv").write_text(f"{header}\n" + "a,b c,one two\nd,e f,three four\n" * 3)
    with pytest.raises(JaxctrlError, match=f"{message} could be .* Name the right column"):
        read_labelled(tmp_path / "data.csv")


@pytest.mark.parametrize(
    ("name", "content", "entries"),
    [
        ("list.txt", "contract\nclause\nterm\nfee", ["contract", "clause", "term", "fee"]),
        ("list.txt", "My list\nWord\ntide", ["My list", "Word", "tide"]),
        ("list.txt", '# Sea\n"tide";"coral  reef";\n', ["tide", "coral reef"]),
        ("list.txt", '["York", "Jersey"]', ["York", "Jersey"]),
        ("list.txt", "['cheap', 'free']", ["cheap", "free"]),
        ("list.txt", "便宜\uff0c免费", ["便宜", "免费"]),
        ("list.txt", "- a\n1. b\n\u201cc\u201d\nd # legal\ne\u200b\nC#", [*"abcde", "C#"]),
        ("list.txt", '"yes, the"\n12,500\nno', ["yes, the", "12,500", "no"]),
        ("list.txt", "word,reason\ncheap,sounds bad", ["cheap"]),
        ("list.csv", 'Bans, 2026\n\nReason;Word\nsounds bad;"cheap\nfree"', ["cheap", "free"]),
        ("list.csv", "Word\ntide\nterm", ["tide", "term"]),
    ],
)
def test_no_entry_of_a_list_is_lost_or_made_up(tmp_path, name, content, entries):
    (tmp_path / name).write_text(content)
    assert read_word_list(str(tmp_path / name)) == entries


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [("list.txt", "no\nyes, the\nmaybe", 2), ("list.txt", "Sea:\ntide", 1), ("list.csv", "a,bad\nb,worse", 1)],
)
def test_an_ambiguous_list_is_refused_with_its_line(tmp_path, name, content, line):
    (tmp_path / name).write_text(content)
    with pytest.raises(JaxctrlError, match=f"line {line}: "):
        read_word_list(str(tmp_path / name))


@pytest.mark.parametrize("column", ["notes (optional)", "e-mail", "No.", "#"])
@pytest.mark.parametrize("top", ["prompt", "Prompts", "One\nTwo, three\nFour\nFive\nPROMPT"])
def test_a_table_of_prompts_is_a_table_whatever_its_other_columns(tmp_path, top, column):
    (tmp_path / "table.csv").write_text(f"{top},require,{column}\nOur offer:,Lisbon,x")
    (record,) = read_prompts(tmp_path / "table.csv")
    assert list(record.values()) == ["Our offer:", "Lisbon", "x"]
    assert list(record)[:2] == ["prompt", "require"]


@pytest.mark.parametrize(
    ("name", "content", "prompts"),
    [
        (
            "p.txt",
            "Be quick, prompt, and polite\nThe sea, the sky",
            ["Be quick, prompt, and polite", "The sea, the sky"],
        ),
        ("p.csv", 'prompt\n"Hello, world"\nWell, then', ["Hello, world", "Well, then"]),
    ],
)
def test_a_files_suffix_says_whether_its_prompts_are_lines(tmp_path, name, content, prompts):
    (tmp_path / name).write_text(content)
    assert [record["prompt"] for record in read_prompts(tmp_path / name)] == prompts


@pytest.mark.parametrize(("name", "content"), [("p.csv", "id,text\n1,one"), ("p.txt", "prompt,require\nx,y")])
def test_a_table_without_prompts_or_without_its_suffix_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(JaxctrlError, match="header"):
        read_prompts(tmp_path / name)


def test_files_and_lines_past_the_limits_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(text.LARGEST_FILE + 1)
    (tmp_path / "long").write_text("a\n" + "b" * (text.LONGEST_LINE + 1))
    (tmp_path / "many").write_text("a\n" * 10_001)
    for name, message in {"huge": "1,024 MiB", "long": "line 2: this is over", "many": "10,000 entries"}.items():
        with pytest.raises(JaxctrlError, match=message):
            read_word_list(str(tmp_path / name))
