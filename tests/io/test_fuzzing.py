"""Any input gives a result or our own error, in bounded memory."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxctrl
from jaxctrl.evaluation import ab_sheets
from jaxctrl.evaluation.sample_files import read_samples
from jaxctrl.io.labelled import read_labelled
from jaxctrl.maskgan.data.corpora import read_texts
from jaxctrl.requests.controls import read_control
from tests import helpers
from tests.helpers import DATA

SEEDED = settings(derandomize=True, deadline=None, max_examples=300, database=None)
MOST_BYTES = 20 * 2**20
TEXT_READERS = {
    "words": lambda path: jaxctrl.read_word_list(str(path)),
    "prompts": jaxctrl.read_prompts,
    "labelled": read_labelled,
    "corpus": read_texts,
    "samples": read_samples,
    "sheet": lambda path: ab_sheets.read_ratings(path, {"a": None}),
}
STORED_READERS = {
    "random_head.pt": jaxctrl.load_head,
    "legacy": jaxctrl.load_head,
    "head_format_1.safetensors": jaxctrl.load_head,
    "control_format_1.json": read_control,
    "ab_format_1.key.json": ab_sheets.read_key,
    "samples_format_1.jsonl": read_samples,
}
PIECES = [*'\t,;"\n\r {}[]:a1é\x85\ufeff', "label", "text", "prompt", "pair,choice\n", '{"text": ', '"a"}\n', "null"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def read_safely(reader, path, data):
    path.write_bytes(data)
    tracemalloc.start()
    try:
        reader(path)
    except jaxctrl.JaxctrlError as error:
        assert str(path) in str(error)
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < MOST_BYTES


@pytest.mark.parametrize("name", TEXT_READERS)
@SEEDED
@given(
    st.binary(max_size=40) | st.lists(st.sampled_from(PIECES), max_size=30).map(lambda parts: "".join(parts).encode())
)
def test_text_readers(folder, name, data):
    read_safely(TEXT_READERS[name], folder / "text", data)


@pytest.mark.parametrize("name", STORED_READERS)
@SEEDED
@given(st.lists(st.tuples(st.integers(-700, 700), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=4))
def test_damaged_files(folder, name, edits):
    data = bytearray((helpers.save_head(folder / "legacy.pt") if name == "legacy" else DATA / name).read_bytes())
    for place, removed, added in edits:
        start = place % len(data)
        data[start : start + (len(added) if removed % 2 else removed)] = added
    read_safely(STORED_READERS[name], folder / "damaged", bytes(data))
