import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxctrl
from jaxctrl import JaxctrlError, read_prompts, read_word_list, topic_names
from jaxctrl.io.downloads import Download
from jaxctrl.io.entries import read_entries
from jaxctrl.io.text import read_text
from jaxctrl.targets import paper
from tests import helpers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["café\ncoral reef\n", " café \r\n\r\ncoral reef", "café, coral reef,\r"])
def test_a_word_list_reads_the_same_however_it_was_saved(tmp_path, encoding, text):
    (tmp_path / "words").write_bytes(text.encode(encoding))
    assert read_word_list(str(tmp_path / "words")) == ["café", "coral reef"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")), st.sampled_from(["utf-8", "utf-16", "utf-32"])
)
def test_no_text_is_too_odd_to_be_read_as_it_is(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "odd"
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize(
    "data",
    [
        "安い".encode("shift_jis"),
        "便宜".encode("gbk"),
        "싸구려".encode("euc_kr"),
        "дешево".encode("cp1251"),
        "φθηνό".encode("cp1253"),
        "Café".encode() + b"\xff",
    ],
)
def test_another_encoding_is_refused_with_its_line(tmp_path, data):
    (tmp_path / "file").write_bytes(b"cheap\n" + data)
    with pytest.raises(JaxctrlError, match=r"line 2: .* Save the file as UTF-8"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("text", ["à côté, déjà", "größer", "¿Qué? ¡Sí!", "“naïve” — 5 €", "ação é", "blå på", "é"])
def test_windows_1252_still_reads(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode("cp1252"))
    assert read_text(tmp_path / "file") == text


def test_the_papers_seven_topics_are_among_ours():
    assert {"computers", "legal", "military", "politics", "religion", "science", "space"} < set(topic_names())


def test_plain_prompts_are_trimmed_and_json_prompts_are_verbatim(tmp_path):
    (tmp_path / "plain").write_text(" one\x85two \n\n{braces}\n", encoding="utf-8")
    (tmp_path / "json").write_text('{"prompt": " a\\n", "id": 7}\n{"prompt": ""}\n')
    assert read_prompts(tmp_path / "plain") == [{"prompt": "one\x85two"}, {"prompt": "{braces}"}]
    assert read_prompts(tmp_path / "json") == [{"prompt": " a\n", "id": 7}, {"prompt": ""}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "no prompts"),
        (b'{"prompt": "a"}\n\n{"text": "b"}', "line 3"),
        (b'{"prompt": "a"}\n{"prompt": ', "line 2"),
        (b"a\0b", "not a text file"),
        (b"\x81\x8d", "Save the file as UTF-8"),
    ],
)
def test_a_bad_prompts_file_is_named(tmp_path, content, message):
    (tmp_path / "prompts").write_bytes(content)
    with pytest.raises(JaxctrlError, match=message):
        read_prompts(tmp_path / "prompts")


def test_a_download_is_checked_and_fetched_once(tmp_path):
    (tmp_path / "file").write_bytes(b"words")
    digest = hashlib.sha256(b"words").hexdigest()
    with helpers.serving(tmp_path) as address:
        good = Download("test/good", f"{address}/file", digest)
        path = good.fetch()
        with pytest.raises(JaxctrlError, match="pinned hash"):
            Download("test/changed", f"{address}/file", "0" * 64).fetch()
        with pytest.raises(JaxctrlError, match=r"Cannot download .* save it as"):
            Download("test/missing", f"{address}/missing", digest).fetch()
    assert good.fetch().read_bytes() == b"words"
    assert list(path.parent.iterdir()) == [path]


def test_the_pinned_hashes_are_those_of_the_papers_files():
    for download in [*paper.WORD_LISTS.values(), *(head.download for head in paper.HEADS.values())]:
        assert hashlib.sha256(helpers.shared(download.name).read_bytes()).hexdigest() == download.digest


@pytest.mark.parametrize(
    "saved",
    [
        '[["tapestry", 0.03], ["a testament to", 0.03]]',
        '[\r\n  [\r\n    "tapestry",\r\n    3\r\n  ],\r\n  [1, "a testament to"]\r\n]\r\n',
        '{"tapestry": 0.03, "a testament to": 1}',
        '["tapestry", 0.03]\n["a testament to", 0.03]\n',
        "[('tapestry', 0.03), ('a testament to', 0.03)]",
    ],
)
def test_words_with_their_weights_are_words(tmp_path, saved):
    (tmp_path / "bans.json").write_text(saved, newline="")
    assert read_entries(tmp_path / "bans.json") == ["tapestry", "a testament to"]


@pytest.mark.parametrize(
    "saved", ['[["a", "b"]]', '[{"word": "a"}]', '{"words": ["a"]}', '[["a", 1], ["b", 2]', '["a", null]']
)
def test_json_that_is_no_list_of_words_is_never_split_as_text(tmp_path, saved):
    (tmp_path / "bans.txt").write_text(saved)
    with pytest.raises(jaxctrl.JaxctrlError, match=r"bans\.txt.*Give a list"):
        read_entries(tmp_path / "bans.txt")
