import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxctrl
from jaxctrl import JaxctrlError
from jaxctrl.targets.contract import Reader
from jaxctrl.targets.copying import copied_tokens
from jaxctrl.targets.kinds import parse_guide
from tests import helpers


@pytest.fixture(scope="module")
def guide_file(tmp_path_factory):
    """It has words alone."""
    return shutil.copy(helpers.DATA / "guide_format_1.safetensors", tmp_path_factory.mktemp("guide") / "guide")


@pytest.fixture
def options(pretrained):
    return {"model": pretrained, "samples": 8, "length": 12, "stop_at_end": False}


def texts(samples):
    return [sample.continuation for sample in samples]


def mean_score(samples):
    return np.mean([sample.score for sample in samples])


def first_proposal(model, method, token_ids):
    state = jaxctrl.decode_start(model, method, jaxctrl.Prompts.pad([token_ids]), helpers.keys(1), capacity=32)
    return jaxctrl.decode_step(model, method, jaxctrl.Sampler(), state)[1].log_probs[0]


def test_only_the_candidates_gain_and_each_by_the_guides_weight(model):
    evidence, prompt = np.random.default_rng(0).normal(size=helpers.VOCAB).astype("f"), [helpers.END, 5, 6]
    method = jaxctrl.Guided(jaxctrl.TokenGuide(jnp.asarray(evidence), 0.5, 3.0), strength=2.0, candidates=7)
    plain, guided = (
        np.asarray(jax.jit(lambda method: first_proposal(model, method, prompt))(each))
        for each in (jaxctrl.Plain(), method)
    )
    heard = sum(evidence[token] * 0.97**age for age, token in enumerate(prompt[::-1]))
    news = np.where(np.isin(np.arange(helpers.VOCAB), prompt), np.minimum(evidence, 0), evidence)
    gains = 6 * -np.logaddexp(0, -(0.5 + heard + news))
    gains -= np.exp(plain) @ gains
    gains = np.where(plain >= np.sort(plain)[-7], gains, np.minimum(gains, 0) - 12)
    np.testing.assert_allclose(guided, jax.nn.log_softmax(plain + gains), atol=1e-4)


def test_a_guide_steers_both_ways_and_not_at_all_at_strength_0(guide_file, options):
    early = f"{guide_file}:Early"
    plain = jaxctrl.generate("x", guides=early, method="plain", **options)
    options["method"] = "guided"
    towards, still, away = (jaxctrl.generate("x", guides=early, strength=each, **options) for each in (1, 0, -1))
    assert texts(still) == texts(plain)
    assert mean_score(towards) > mean_score(plain)
    assert texts(away) == texts(jaxctrl.generate("x", guides=f"{guide_file}:very_late", **options)) != texts(plain)


@pytest.mark.thorough
def test_guides_combine_with_each_other_a_vector_constraints_and_particles(guide_file, options):
    guides, rules = [f"{guide_file}:early", "a, b@0.5"], {"require": "q", "ban": "c", "particles": 2}
    samples = jaxctrl.generate("x", guides=guides, method="vector", **rules, **options | {"samples": 4})
    assert all("q" in text.lower() and " c " not in text for text in texts(samples))
    again = jaxctrl.generate("x", model=options["model"], **samples[0].record()["settings"])
    assert texts(again) == texts(samples)
    assert jaxctrl.steering_vector(model=options["model"], guides=guides).direction.any()


def test_like_and_unlike_are_the_contrast_of_two_readings(pretrained):
    everything = {"guide_candidates": helpers.VOCAB, "length": 5, "stop_at_end": False, "model": pretrained}
    samples = jaxctrl.generate(["x", "y z w"], like="a b c", unlike="q", strength=0.75, **everything)
    described_tokens = [pretrained.tokenize(space + word) for word in "abcABC" for space in ("", " ")]
    described_tokens = np.concatenate(described_tokens)
    for sample in samples:
        rows = [
            pretrained.encode(opening + sample.prompt) + sample.token_ids[:-1] for opening in ("", "a b c\n\n", "q\n\n")
        ]
        prompts = jaxctrl.Prompts.pad(rows)
        logits = pretrained.model.logits(pretrained.model.prefill(prompts.tokens).hidden)
        own, like, unlike = (
            jax.nn.log_softmax(row[end - 5 : end]) for row, end in zip(logits, map(len, rows), strict=True)
        )
        gains, described = like - unlike, np.isin(np.arange(helpers.VOCAB), described_tokens)
        gains = np.where(described, np.minimum(gains, np.sum(np.exp(own) * gains, axis=1, keepdims=True)), gains)
        expected = jax.nn.log_softmax(own + 1.5 * gains)[np.arange(5), np.array(sample.token_ids)]
        np.testing.assert_allclose(sample.log_probs, expected, atol=2e-4)
    swapped = jaxctrl.generate(["x", "y z w"], like="q", unlike="a b c", strength=-0.75, **everything)
    assert texts(swapped) == texts(samples)


@pytest.mark.thorough
def test_the_pair_makes_a_vector_and_fills_blanks(pretrained):
    there, back = (jaxctrl.steering_vector(model=pretrained, like=a, unlike=b).direction for a, b in ("ab", "ba"))
    assert np.sum(there * back) == pytest.approx(-np.linalg.norm(there) * np.linalg.norm(back), rel=1e-4)
    assert there.any()
    (filled,) = jaxctrl.fill("x ___ y", model=pretrained, like="a b", particles=2)
    assert filled.text == f"x {filled.fills[0]} y"


def test_in_a_chat_the_pair_goes_into_the_system_message():
    from jaxctrl.targets.description import instructed

    question = {"role": "user", "content": "Hi"}
    (system, user) = instructed("curt", [question])
    assert (system["role"], system["content"].endswith("curt"), user) == ("system", True, question)
    (joined, _) = instructed("curt", [{"role": "system", "content": "Be kind."}, question])
    assert joined["content"] == f"Be kind.\n{system['content']}"


def test_auto_says_what_it_chose_and_records_that(cli, model_folder, tmp_path):
    arguments = ["x", "--model", model_folder, "--length", 12, "--samples", 8, "--no-stop-at-end"]
    result = cli("generate", *arguments, "--words", "a", "--json")
    flags = "--method guided --strength 3.2 --budget 9 --guide-candidates 0"
    assert f"auto chose {flags}." in result.err
    assert result.records == cli("generate", *arguments, "--words", "a", *flags.split(), "--json").records
    assert 0 < min(costs := [record["kl"] for record in result.records]) <= max(costs) <= 9
    out = tmp_path / "samples.jsonl"
    cli("generate", *arguments, "--words", "a", "--method", "weighted", "--out", out)
    whole = out.read_text()
    out.write_text(whole.splitlines(keepends=True)[0])
    assert cli("generate", *arguments, "--words", "a", "--method", "auto", "--out", out).code == 0
    assert out.read_text() == whole


def test_a_saved_list_guides_as_the_list_does(options, topic, tmp_path):
    assert jaxctrl.train_guide(None, tmp_path / "g", words=topic, model=options["model"]).accuracy is None
    options["method"] = "guided"
    saved, listed = (jaxctrl.generate("x", guides=each, **options) for each in (tmp_path / "g", topic))
    assert texts(saved) == texts(listed) == texts(jaxctrl.generate("x", topics=topic, **options))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"guides": "sentiment"}, "needs a label.*negative, positive"),
        ({"guides": "sentiment:happy"}, "no label 'happy'"),
        ({"guides": "sentimant:positive"}, "neither a guide nor a file"),
        ({"guides": "sentiment:positive"}, "tokens of gpt2.*guide train"),
        ({"guides": "a,", "method": "pplm"}, "not by guides"),
        ({"like": " "}, "like is empty"),
        ({"like": "a " * 95}, "with all that is added"),
        ({"like": "a", "keep": 1}, "something to aim at"),
    ],
)
def test_what_cannot_guide_is_explained(pretrained, given, message):
    with pytest.raises(JaxctrlError, match=message):
        jaxctrl.generate("x", model=pretrained, length=3, **given)


def test_a_head_is_no_guide(pretrained, head_file):
    with pytest.raises(JaxctrlError, match="Use --method vector"):
        jaxctrl.generate("x", model=pretrained, heads=f"{head_file}:early", method="guided")
    with pytest.raises(JaxctrlError, match="is not a guide"):
        jaxctrl.generate("x", model=pretrained, guides=f"{head_file}:early")


def test_a_stored_guide_of_format_1_opens_whole(pretrained, tmp_path):
    stored = helpers.DATA / "guide_format_1.safetensors"
    guide = jaxctrl.load_guide(stored)
    assert (guide.labels, guide.model, guide.vocabulary) == (("early", "very_late"), "tiny", pretrained.vocabulary_hash)
    early, late = (guide.evidence[0, pretrained.word_tokens(text)].sum() for text in ("a b c d", "w x y z"))
    assert early > 0 > late
    version = json.dumps('"format": 1')[1:-1].encode()
    (tmp_path / "newer").write_bytes(stored.read_bytes().replace(version, version[:-1] + b"9"))
    with pytest.raises(JaxctrlError, match="Upgrade jaxctrl"):
        jaxctrl.load_guide(tmp_path / "newer")


def test_tune_compares_methods_and_its_control_moves_with_the_guide(cli, guide_file, model_folder, tmp_path):
    shutil.copytree(guide_file.parent, tmp_path / "old")
    size = ["--model", model_folder, "--length", 12, "--samples", 4, "--no-stop-at-end"]
    budget = ["--min-dist", 0, "--max-perplexity", 99, "--max-nats", 99]
    guide, control = f"{tmp_path / 'old' / 'guide'}:early", tmp_path / "old" / "c.json"
    result = cli("tune", "x", "--guide", guide, *size, *budget, "--strengths", 1, "--out", control, "--json")
    assert (result.err.count(", chosen:"), result.err.count(", passed over:")) == (1, 1)
    (tmp_path / "old").rename(tmp_path / "new")
    records = cli("generate", "x", "--control", tmp_path / "new" / "c.json", *size, "--json").records
    chosen = result.records[0]["curve"][1]
    assert records[0]["settings"]["method"] == chosen["method"]
    assert np.mean([record["score"] for record in records]) == pytest.approx(chosen["score"], abs=1e-4)


@pytest.mark.download
@pytest.mark.thorough
def test_the_shipped_guide_turns_a_real_model_both_ways():
    options = {"model": jaxctrl.load_model("distilgpt2", backward=False), "samples": 4, "length": 12}
    for label in ("positive", "negative"):
        assert mean_score(jaxctrl.generate("The hotel was", guides=f"sentiment:{label}", **options)) > np.log(0.7)


def test_a_guide_can_be_avoided_and_a_bare_label_finds_its_guide(guide_file, options):
    options["method"] = "guided"
    avoiding = jaxctrl.generate("x", avoid=f"{guide_file}:early", **options)
    assert texts(avoiding) == texts(jaxctrl.generate("x", guides=f"{guide_file}:early", strength=-1, **options))
    assert parse_guide("positive").source == "sentiment:positive"


@pytest.mark.download
@pytest.mark.thorough
def test_an_example_lends_its_manner_and_not_its_subject():
    reader = Reader(jaxctrl.load_model("distilgpt2", backward=False))

    def held_back(text):
        tokens = set(copied_tokens(reader, text))
        words = ["garden", "flowers", "thy", "unto", "the"]
        return [word for word in words if reader.pretrained.word_token(word) in tokens]

    assert held_back("Verily, thy garden and the roses thereof bring joy unto me.") == ["garden", "flowers", "the"]
    assert held_back("thy garden") == ["garden", "thy"]
