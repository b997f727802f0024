"""`guide train`: its recipes, its trial and its report."""

import dataclasses

import numpy as np
import pytest

import jaxctrl
from jaxctrl import JaxctrlError
from jaxctrl.evaluation.metrics.side_effects import STRAY_CAPITAL, planted_words
from jaxctrl.targets.scorers import as_scorer
from jaxctrl.training.guides.examples import Examples
from jaxctrl.training.guides.judges import Judge, judge_of_words
from jaxctrl.training.guides.manner import _matched
from jaxctrl.training.guides.own_texts import TRIAL_TEXTS, Tried, Writer
from jaxctrl.training.guides.progress import Progress
from jaxctrl.training.guides.trainer import _require_steering
from jaxctrl.training.guides.trials import Trials
from jaxctrl.training.guides.values import _towards_chosen
from jaxctrl.training.guides.words import fitted_guide
from jaxctrl.training.guides.work_folder import WorkFolder
from tests import helpers

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def examples(**texts):
    indices = np.repeat(np.arange(len(texts)), list(map(len, texts.values())))
    return Examples([text for own in texts.values() for text in own], indices, tuple(texts))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, pretrained):
    """A guide's file, its report and the progress of its last call, from a run that was cut short near its end."""
    folder = tmp_path_factory.mktemp("labelled")
    arguments = (helpers.save_labelled(folder / "data.tsv"), folder / "guide")
    options = {"model": pretrained, "samples": 64}

    def interrupt(done, total):
        if done > 0.9 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxctrl.train_guide(*arguments, **options, on_progress=interrupt)
    other = helpers.save_labelled(folder / "other.tsv", helpers.labelled_rows(39))
    with pytest.raises(JaxctrlError, match="begun with other texts"):
        jaxctrl.train_guide(other, arguments[1], **options)

    shares = []
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Writer, "continuations")
        patch.delattr("jaxctrl.training.guides.manner.fitted_voice")
        report = jaxctrl.train_guide(*arguments, **options, on_progress=lambda done, total: shares.append(done / total))
    return arguments[1], report, shares


def test_a_labelled_file_gets_words_a_value_and_a_vector_that_steer(trained, pretrained):
    path, report, _ = trained
    (value,) = jaxctrl.load_guide(path).values
    early, late = (pretrained.word_tokens(text) for text in ("a b c d", "w x y z"))
    leads = []
    for index, label in enumerate(["early", "very_late"]):
        options = {"model": pretrained, "guides": f"{path}:{label}"}
        np.testing.assert_array_equal(jaxctrl.steering_vector(**options).direction, value.direction[index])
        tokens = np.concatenate([each.token_ids for each in jaxctrl.generate("x", samples=16, length=24, **options)])
        leads.append(np.isin(tokens, early).sum() - np.isin(tokens, late).sum())
    assert leads[0] > leads[1] + 16
    assert (report.texts, report.interval[0] > 0.5) == (60, True)
    assert [(trial.label, trial.nats > 1, len(trial.texts)) for trial in report.trials] == [
        ("early", True, 3),
        ("very_late", True, 3),
    ]


def test_progress_only_grows_and_ends_at_the_end_and_no_folder_is_left(trained):
    path, _, shares = trained
    assert (shares == sorted(shares), shares[0] < 0.1, shares[-2] < shares[-1] == 1) == (True, True, True)
    assert not path.with_name("guide.samples").exists()


@pytest.mark.thorough
def test_the_command_joins_files_shows_each_label_and_makes_what_a_resumed_run_does(
    cli, model_folder, trained, tmp_path
):
    rows = helpers.labelled_rows()
    files = [helpers.save_labelled(tmp_path / name, own) for name, own in (("a.tsv", rows[:50]), ("b.tsv", rows[50:]))]
    arguments = ["guide", "train", *files, "--model", model_folder, "--samples", 64, "--out", tmp_path / "g"]
    printed = cli(*arguments).out
    for trial in trained[1].trials:
        assert [trial.label, f"{trial.before:.0%}", f"{trial.after:.0%}"] in [
            line.split()[:3] for line in printed.splitlines()
        ]
    assert (tmp_path / "g").read_bytes() == trained[0].read_bytes()
    cli(*arguments).assert_refused("exists already")


@pytest.mark.thorough
def test_each_of_several_models_gets_a_value_and_a_trial(pretrained, tmp_path):
    weights = jaxctrl.GPT2.from_params(helpers.random_state_dict(seed=1), helpers.CONFIG)
    models = [pretrained, dataclasses.replace(pretrained, model=weights, name="other")]
    report = jaxctrl.train_guide(helpers.save_labelled(tmp_path / "d.tsv"), tmp_path / "g", model=models, samples=64)
    assert [trial.model for trial in report.trials] == [pretrained.name] * 2 + ["other"] * 2
    assert [jaxctrl.load_guide(tmp_path / "g").attribute("early", each).is_lexical for each in models] == [False, False]


@pytest.mark.thorough
def test_a_guide_to_avoid_has_evidence_only_for_its_label(pretrained, tmp_path):
    data = helpers.save_labelled(tmp_path / "d.tsv", [*helpers.labelled_rows(), ("early", "q")])
    report = jaxctrl.train_guide(data, tmp_path / "g", avoid="Early", model=pretrained, samples=64)
    guide = jaxctrl.load_guide(tmp_path / "g")
    held, free = (guide.evidence[0, pretrained.word_tokens(text)] for text in ("a b c d q", "w x y z"))
    assert (guide.labels, guide.values, guide.evidence.min() >= 0) == (("early",), (), True)
    assert held.mean() > 2 * free.mean()
    assert [(trial.label, trial.nats > 0) for trial in report.trials] == [("early", True)]


def tried(pretrained, folder, shares, nats_of_a_strength):
    """Returns the strength and the report of a label whose share of texts at each strength is as given."""

    class Scripted(Writer):
        def tried(self, prompts):
            strength = self.strength if self.guide else 0
            return [
                Tried(
                    "",
                    str(int(place < np.interp(strength, list(shares), list(shares.values())) * TRIAL_TEXTS)),
                    nats_of_a_strength * strength,
                )
                for place in range(TRIAL_TEXTS)
            ]

    guide = dataclasses.replace(jaxctrl.load_guide(helpers.DATA / "guide_format_1.safetensors"), labels=("early",))
    judge = Judge(lambda texts: np.array(texts, float)[:, None], np.array([0.5]))
    trials = Trials(Scripted(pretrained, 0), ["x"], judge, WorkFolder(folder), Progress(None))
    (report,) = trials.reports(guide, trials.strengths(guide))
    return report


@pytest.mark.parametrize(
    ("shares", "nats", "strength", "steers"),
    [
        ({0: 0.1, 0.5: 1, 0.7: 1, 1: 1}, 5, 0.5, True),
        ({0: 0.1, 0.7: 0.75, 1: 1}, 5, 0.89, True),
        ({0: 0.1, 1: 0.4, 1.4: 0.5, 2: 0.6}, 5, 2, True),
        ({0: 0.1, 1: 0.4, 1.4: 0.6, 2: 0.9}, 10, 1.4, True),
        ({0: 0.1, 0.5: 0.4, 0.7: 0.5, 1: 0.6}, 30, 0.47, True),
        ({0: 0.1, 1: 0.1, 1.4: 0.1, 2: 0.1}, 5, 1, False),
    ],
)
def test_the_strength_is_the_least_that_suffices_within_the_budget(
    pretrained, tmp_path, shares, nats, strength, steers
):
    report = tried(pretrained, tmp_path, shares, nats)
    assert (report.strength, report.steers, report.nats) == (strength, steers, pytest.approx(nats * strength))


def test_a_label_that_fails_is_named_and_the_others_are_kept(caplog):
    good, idle = (
        jaxctrl.GuideTrial(model="m", label=label, before=0.1, after=0.1, steers=works, moves=works)
        for label, works in (("good", True), ("idle", False))
    )
    _require_steering([good, idle])
    assert ("idle on m, from 10% to 10%" in caplog.text, "good" in caplog.text) == (True, False)
    with pytest.raises(JaxctrlError, match="does not steer, so it is not saved"):
        _require_steering([idle])


def test_the_judge_passes_three_quarters_of_real_texts_whatever_their_length():
    rng = np.random.default_rng(0)
    letters = {"early": "aaabbcdexy", "late": "zzzyyxwvab"}
    one, other = (
        examples(**{label: [" ".join(rng.choice(list(own), 12)) for _ in range(200)] for label, own in letters.items()})
        for _ in range(2)
    )
    judge = judge_of_words(one, other)
    assert np.mean(judge.rate(other.of_label(0))[:, 0] >= judge.thresholds[0]) == pytest.approx(0.75, abs=0.02)
    assert np.mean(judge.rate(other.of_label(1))[:, 0] >= judge.thresholds[0]) < 0.02
    np.testing.assert_allclose(judge.rate(["a z b"]), judge.rate(["a z b " * 9]))
    by_worst = judge_of_words(one, other, by_worst_word=True)
    assert by_worst.rate(["c", "z z z c z", "z"])[:, 0].argmin() == 2
    assert by_worst.rate(["c"])[0, 0] == by_worst.rate(["z z z c z"])[0, 0]


def test_the_judge_gets_no_copy_of_the_guides_texts():
    taught, held_out = examples(early=[f"a {n % 20}" for n in range(60)], late=[f"z {n}" for n in range(20)]).split(0)
    assert set(taught.texts).isdisjoint(held_out.texts)
    assert (len(taught.texts + held_out.texts), len(held_out.of_label(1))) == (80, 5)


def test_a_subject_is_what_all_labels_share_and_ordinary_text_lacks():
    ordinary = ["the day was long", "it is the end"]
    assert examples(good=["the film is good"], bad=["the film is bad"]).subject(ordinary, list) == ["film"]
    assert examples(good=["lol good"], bad=["lol bad"]).subject(ordinary, lambda _: []) == []
    assert examples(good=["who is good"], bad=["who is bad"]).subject(ordinary, list) == []
    assert examples(good=["the film is good"], bad=["the soup is bad"]).subject(ordinary, list) == []


@pytest.mark.download
def test_titles_and_clutter_become_prose():
    texts = [
        "17 Things Only Obama Knows, And I Don't",
        "Dear Sir, how are you today?",
        "@you WHAT A DAY<br />https://a.b/c",
    ]
    prose = examples(any=texts).as_prose(jaxctrl.load_model("distilgpt2", backward=False))
    assert prose.texts == ["17 things only Obama knows, and I don't", texts[1], "WHAT a DAY"]


def test_a_capital_in_mid_sentence_is_a_planted_word_unless_it_is_a_name():
    plain = ["so is this for you"] * 30
    assert list(planted_words(["so Is This for You"] * 30, plain)) == [STRAY_CAPITAL]
    assert list(planted_words(["So is this for Anna"] * 30, plain)) == ["anna"]


def test_a_scorer_beside_a_file_is_matched_to_its_labels():
    rate = _matched(as_scorer(len), examples(long=["aaaa", "aaaaa"], short=["a", "aa"]))
    assert rate(["bbbbbb", "b"]).argmax(axis=0).tolist() == [0, 1]


def test_the_direction_of_selection_leaves_out_what_the_prompt_brings():
    streams = np.array([[9, 1], [9, -1], [-9, 1], [-9, -1]], "f")[:, None]
    direction = _towards_chosen(streams, np.array([[6.0], [4], [-4], [-6]]), np.array([0, 0, 1, 1]))
    assert direction.tolist() == [[[0, 4]]]


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({}, "or else words"),
        ({"words": "a,", "scorer": len}, "or else words"),
        ({"words": "a,", "avoid": "x"}, "a label of labelled text"),
        ({"data": list("abcd"), "labels": list("xxyy"), "avoid": "z"}, "Avoid one of: x, y"),
        ({"scorer": lambda text: "good"}, "one finite number"),
        ({"scorer": lambda text: 1}, "the same score"),
    ],
)
def test_what_a_guide_cannot_learn_from_is_explained(pretrained, tmp_path, sources, message):
    with pytest.raises(JaxctrlError, match=message):
        jaxctrl.train_guide(out=tmp_path / "g", model=pretrained, samples=64, **{"data": None} | sources)
    assert not list(tmp_path.iterdir())


def test_the_commoner_class_cannot_win_the_accuracy_and_a_guide_at_chance_is_not_saved(pretrained, tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdefgh"), 6)) for _ in range(200)]
    rare = (np.arange(200) % 10 == 0)[:, None].astype("f")
    assert fitted_guide(pretrained, texts, rare, ("rare",), 0)[1].accuracy < 0.7
    with pytest.raises(JaxctrlError, match="not clearly above chance, so it is not saved"):
        jaxctrl.train_guide(texts, tmp_path / "g", labels=rare[:, 0].astype(int), model=pretrained)
    assert not list(tmp_path.iterdir())


def test_a_stored_guide_of_format_3_has_a_vector_for_each_label(pretrained):
    stored = helpers.DATA / "guide_format_3.safetensors"
    (value,) = jaxctrl.load_guide(stored).values
    direction = jaxctrl.steering_vector(model=pretrained, guides=f"{stored}:very_late").direction
    np.testing.assert_array_equal(direction, value.direction[1])
    assert direction[1, :2] == pytest.approx([-0.291, -0.1733], abs=1e-3)


@pytest.mark.download
@pytest.mark.thorough
def test_a_guide_learns_every_label_of_a_classifier(cli, model_folder, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    # A random model's text has no sentiment to steer. The next test makes that trial.
    monkeypatch.setattr("jaxctrl.training.guides.trainer._require_steering", lambda *_: None)
    arguments = ["guide", "train", "--model", model_folder, "--samples", 32, "--out", tmp_path / "g", "--scorer"]
    cli(*arguments, f"{SST2}:angry").assert_refused("negative, positive")
    assert cli(*arguments, SST2).code == 0
    guide = jaxctrl.load_guide(tmp_path / "g")
    assert guide.labels == ("negative", "positive")
    np.testing.assert_allclose(guide.evidence[0], -guide.evidence[1], atol=1e-3)


@pytest.mark.download
@pytest.mark.slow
def test_a_guide_from_a_classifier_passes_its_trial_on_a_real_model(tmp_path):
    arguments = ["guide", "train", "--model", "distilgpt2", "--samples", 128, "--out", tmp_path / "g", "--scorer", SST2]
    done = helpers.python("-m", "jaxctrl", *arguments, env=helpers.with_optimised_code() | {"USE_TORCH": "1"})
    assert done.returncode == 0, done.stderr
