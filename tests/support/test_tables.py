import csv
import io
import json
import logging

import pytest

from jaxctrl import JaxctrlError, read_prompts, read_word_list
from jaxctrl.maskgan.data.corpora import read_texts
from jaxctrl.support import text
from jaxctrl.support.labelled import read_labelled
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
    "json lines": "".join(json.dumps({"text": sentence, "label": label}) + "\n" for label, sentence in ROWS),
    "json list": json.dumps([{"label": label, "text": sentence} for label, sentence in ROWS], indent=1),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", FORMS)
def test_a_labelled_table_reads_the_same_however_it_was_saved(tmp_path, form, encoding):
    (tmp_path / "data").write_bytes(FORMS[form].encode(encoding))
    for table in (read_labelled(tmp_path / "data"), read_texts(tmp_path / "data")):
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
        ("a\tx\tone two\nb\ty\tthree four\na\tx\tfive six\n", "any of 2 columns"),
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
    "content", ["My list\nWord\ntide\ncoral reef", '# Sea\n"tide";"coral  reef";\n', "Sea:\ntide,\ncoral reef"]
)
def test_a_word_list_may_have_a_heading(tmp_path, content):
    (tmp_path / "words").write_text(content)
    assert read_word_list(str(tmp_path / "words")) == ["tide", "coral reef"]


def test_prompts_may_be_a_column_of_a_table(tmp_path):
    (tmp_path / "table").write_text('id,Prompt\n7,"Well, then"\n')
    (tmp_path / "column").write_text("prompt\nWell, then\n")
    assert read_prompts(tmp_path / "table") == [{"id": "7", "prompt": "Well, then"}]
    assert read_prompts(tmp_path / "column") == [{"prompt": "Well, then"}]


def test_files_and_lines_past_the_limits_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(text.LARGEST_FILE + 1)
    (tmp_path / "long").write_text("a\n" + "b" * (text.LONGEST_LINE + 1))
    (tmp_path / "many").write_text("a\n" * 10_001)
    for name, message in {"huge": "1,024 MiB", "long": "line 2: this is over", "many": "10,000 entries"}.items():
        with pytest.raises(JaxctrlError, match=message):
            read_word_list(str(tmp_path / name))
