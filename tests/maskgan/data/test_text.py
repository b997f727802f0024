import hashlib
import io
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxctrl import JaxctrlError
from jaxctrl.io.downloads import Download
from jaxctrl.io.templates import Template
from jaxctrl.maskgan.data import corpora
from jaxctrl.maskgan.data.corpus import Split, load_corpus
from jaxctrl.maskgan.data.templates import Masked, fill_in_windows
from jaxctrl.maskgan.data.vocabulary import Vocabulary
from jaxctrl.maskgan.training.presets import PRESETS
from jaxctrl.maskgan.training.settings import RunSettings, resolve
from tests import helpers


def corpus_of(tmp_path, text, **options):
    (tmp_path / "corpus").write_text(text, encoding="utf-8")
    return load_corpus(str(tmp_path / "corpus"), None, RunSettings(window=4, **options))


def test_ptb_keeps_its_ten_thousand_words():
    corpus = load_corpus(str(helpers.shared("ptb/ptb.train.txt")), helpers.shared("ptb/ptb.valid.txt"), RunSettings())
    assert (len(corpus.vocabulary.tokens), corpus.train.tokens.size, corpus.valid.tokens.size) == (
        10_000,
        929_589,
        73_760,
    )
    for download in corpora.PTB:
        assert hashlib.sha256(helpers.shared(download.name).read_bytes()).hexdigest() == download.digest


def test_labelled_raw_lines_are_tokenised_cut_and_padded(tmp_path, caplog):
    corpus = corpus_of(tmp_path, "label\ttext\n" + 'good\tWell,<br />it\'s "fine" by me\n' * 20 + "bad\tNo!\n" * 20)
    assert corpus.vocabulary.labels == ["bad", "good"]
    assert [corpus.vocabulary.decode(row) for row in corpus.valid.tokens] == ["Well , it's \"", "No ! <eos> <eos>"]
    assert (corpus.valid.labels.tolist(), len(corpus.train.tokens)) == ([1, 0], 38)
    assert "20 of the 40 lines" in caplog.text


def test_characters_need_no_spaces(tmp_path):
    corpus = corpus_of(tmp_path, "床前明月光\n" * 40, unit="char")
    assert corpus.vocabulary.decode(corpus.train.tokens[0, :7]) == "床前明月光<eos>床"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no text"),
        ("a b c d e f", "does not fill one window"),
        ("x\ta\n" * 30 + "stray", "line 31"),
        ("x\ta\n" * 3, "held-out"),
    ],
)
def test_an_unusable_corpus_is_explained(tmp_path, text, message):
    with pytest.raises(JaxctrlError, match=message):
        corpus_of(tmp_path, text)


def test_imdb_is_fetched_and_read_from_its_archive(tmp_path, monkeypatch):
    names = ["train/pos/0_9.txt", "train/neg/0_1.txt", "train/unsup/0_0.txt", "test/neg/3_2.txt"]
    with tarfile.open(tmp_path / "imdb.tar.gz", "w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(f"aclImdb/{name}")
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    digest = hashlib.md5((tmp_path / "imdb.tar.gz").read_bytes()).hexdigest()
    with helpers.serving(tmp_path) as address:
        monkeypatch.setattr(corpora, "IMDB", Download("corpora/imdb", f"{address}/imdb.tar.gz", f"md5:{digest}"))
        train, valid = corpora.read_corpus("imdb")
    assert (train.texts, train.labels, valid.texts) == ([names[1], names[0]], ["negative", "positive"], names[3:])


def test_an_epoch_visits_each_window_once_in_a_new_order():
    split = Split(np.arange(45)[None], np.zeros(1, int))
    first, second = (
        np.concatenate([split.batch((0,), index, 5, 4)[0] for index in indices]) for indices in ((0, 1), (2, 3))
    )
    assert (np.diff(np.sort(first.ravel())) == 1).all()
    assert (np.diff(first) == 1).all()
    assert (first != second).any()


def test_a_template_keeps_what_was_typed():
    template = Template.parse("The  Zorb (___)\n______ cat")
    masked = Masked.of(template.pieces, [1, 1, 1], Vocabulary("punctuation", ["<unk>", "<eos>", "the", "cat"], []))
    assert np.where(masked.blank, -1, masked.tokens).tolist() == [2, 0, 0, -1, 0, 1, -1, -1, 3]
    assert template.written(["a", "b", "c"], " ") == "The  Zorb (a)\nb c cat"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=60), st.integers(4, 20))
def test_windows_fill_every_blank_with_context_on_both_sides(blank, window):
    def fill_window(tokens, pending, start):
        assert tokens.shape == (2, window)
        return np.where(pending[None], 100 + start, tokens)

    blank, positions = np.array(blank), np.arange(len(blank))
    filled = fill_in_windows(fill_window, positions, blank, 2, window)[0]
    assert (filled[~blank] == positions[~blank]).all()
    for position, start in zip(positions[blank], filled[blank] - 100, strict=True):
        assert 0 <= start <= max(position - window // 4, 0)
        assert start + window > min(position + window // 4, len(blank) - 1)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("widht = 3", "Did you mean width"),
        ("[lm]\nsteps = -1", r"In \[lm\]: steps must be"),
        ("[maskgan]\nbaseline = 'best'", "'critic', 'moving_average'"),
        ("lm = 3", "must be a table"),
        ("width = ", "config.toml"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, toml, message):
    (tmp_path / "config.toml").write_text(toml)
    with pytest.raises(JaxctrlError, match=message):
        resolve(RunSettings(), tmp_path / "config.toml")


def test_a_flag_wins_over_the_config_and_the_config_over_the_preset():
    chosen = resolve(RunSettings().overridden(PRESETS["paper"]), {"seed": 1, "lm": {"steps": 5}}, seed=2, unit=None)
    assert (chosen.seed, chosen.unit, chosen.lm.steps, chosen.lm.batch_size, chosen.width, chosen.layers) == (
        2,
        "word",
        5,
        20,
        650,
        2,
    )
    assert list(PRESETS) == ["tiny", "quick", "cpu", "paper", "pretrained"]


def test_a_word_keeps_its_vowel_signs(tmp_path):
    corpus = corpus_of(tmp_path, "आज मौसम, बहुत अच्छा है।\n" * 40)
    assert set(corpus.vocabulary.tokens[2:]) == {"आज", "मौसम", ",", "बहुत", "अच्छा", "है", "।"}
