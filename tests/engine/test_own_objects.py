import json

import numpy as np
import pytest
from flax import struct

import jaxctrl
from jaxctrl import JaxctrlError
from jaxctrl.requests.methods.pplm import HEAD_DEFAULTS
from tests import helpers
from tests.engine.own import EVEN, Boost, Counts, Likes, even_share

OWN = {
    "attribute": {"attributes": [Counts(EVEN)], "step_size": 1.0, "iterations": 2},
    "method": {"method": Boost(EVEN, 2.0), "attributes": Counts(EVEN)},
}


@pytest.fixture
def options(pretrained):
    return {"model": pretrained, "samples": 8, "length": 12, "stop_at_end": False}


def texts(samples):
    return [sample.continuation for sample in samples]


@pytest.mark.parametrize("name", OWN)
@pytest.mark.quick_cases("method")
def test_an_own_object_runs_through_generate_stream_and_tune(name, options, tmp_path):
    own, plain = OWN[name], even_share(jaxctrl.generate("one", method="plain", **options))
    samples = jaxctrl.generate("one", **own, **options)
    assert even_share(jaxctrl.generate("one", strength=-1, **own, **options)) < plain < even_share(samples)
    assert [sample.score for sample in samples] == pytest.approx([even_share([sample]) - 1 for sample in samples])
    (kept,) = jaxctrl.generate("one", keep=1, min_dist=0, **own, **options)
    assert kept.score == max(sample.score for sample in samples)

    pieces = list(jaxctrl.stream("one", **own, **options))
    assert ["".join(piece.text for piece in pieces if piece.sample_index == row) for row in range(8)] == texts(samples)

    options["samples"], control = 4, tmp_path / "control.json"
    tuning = jaxctrl.tune("one", control, strengths=[1], min_dist=0, max_perplexity=99, **own, **options)
    assert tuning.curve[0].score < tuning.curve[1].score == pytest.approx(even_share(samples[:4]) - 1)
    objects = {key: own[key] for key in ("attributes", "method") if key in own}
    assert texts(jaxctrl.generate("one", control=control, **objects, **options | {"samples": 8})) == texts(samples)
    with pytest.raises(JaxctrlError, match=r"no file can hold: Counts.*Pass them again"):
        jaxctrl.generate("one", control=control, **options)


def test_a_stored_control_of_format_2_takes_its_objects_again(options):
    path = helpers.DATA / "control_format_2.json"
    sample, *_ = jaxctrl.generate("one", control=path, model=options["model"], length=3, **OWN["method"])
    stored = json.loads(path.read_text())
    expected = {name: value for name, value in stored["settings"].items() if name not in HEAD_DEFAULTS}
    expected |= stored["targets"]
    assert {name: sample.record()["settings"][name] for name in expected} == expected


def test_an_own_attribute_gets_the_defaults_of_its_kind(options):
    def settings(**own):
        return helpers.request("one", **own, **options).spec.as_options()

    assert HEAD_DEFAULTS.items() <= settings(attributes=Likes(EVEN)).items()
    of_a_topic = settings(words="a", method="pplm")
    assert settings(attributes=[helpers.bag()]) == of_a_topic | {"words": [], "attributes": ["BagOfWords"]}


def test_a_file_resumes_with_the_same_objects_and_no_others(options, tmp_path):
    class Named(Boost):
        name: str = struct.field(pytree_node=False, default="one")

    path = tmp_path / "out"
    jaxctrl.generate_to_file("one", path, method=Named(EVEN), **options)
    whole = path.read_bytes()
    path.write_bytes(whole[:2000])
    for other in (Named(~EVEN), Named(EVEN, 2.0), Named(EVEN, name="two")):
        with pytest.raises(JaxctrlError, match="another --out"):
            jaxctrl.generate_to_file("one", path, method=other, **options)
    jaxctrl.generate_to_file("one", path, method=Named(np.array(EVEN)), **options)
    assert path.read_bytes() == whole


def test_a_method_object_is_ranked_by_its_own_attribute(options):
    bag = jaxctrl.BagOfWords.from_tokens([options["model"].word_token("a")], helpers.VOCAB)
    by_object = jaxctrl.generate("one", method=jaxctrl.Weighted(bag), keep=2, **options)
    by_name = jaxctrl.generate("one", method="weighted", words="a", keep=2, **options)
    assert [(each.text, each.score) for each in by_object] == [(each.text, each.score) for each in by_name]


class NoStrength(jaxctrl.Method):
    def step(self, model, cache, token, index):
        return jaxctrl.Plain().step(model, cache, token, index)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"attributes": Likes(EVEN), "method": "weighted"}, "Likes has no token_weights.*weighted decoding needs"),
        ({"attributes": Likes(EVEN), "keep": 1}, "Likes has no score.*ranking needs"),
        ({"attributes": jaxctrl.Attribute()}, "no log_likelihood.*PPLM"),
        ({"method": jaxctrl.Method()}, "has no step"),
        ({"method": NoStrength(), "strength": 2}, "NoStrength has no strength"),
        ({"method": NoStrength(), "keep": 1}, "Ranking needs something to aim at"),
        ({"method": Boost("even")}, r"Boost.liked is a str.*pytree_node=False"),
        ({"method": Boost}, "a Method object"),
        ({"attributes": ["Likes"]}, "takes Attribute objects"),
        ({"topics": [Likes(EVEN)]}, "not an object of type Likes"),
    ],
)
def test_what_an_object_lacks_is_named(options, own, message):
    with pytest.raises(JaxctrlError, match=message):
        jaxctrl.generate("one", **own, **options)


def test_a_loaded_head_steers_as_its_file_does(options, head_file, caplog):
    head, options["method"] = jaxctrl.load_head(head_file), "vector"

    def records(**targets):
        return [sample.record() for sample in jaxctrl.generate("one", **targets, **options)]

    assert records(heads=[(head, "early")]) == records(heads=(head, "early")) == records(heads=f"{head_file}:early")
    assert records(avoid=[(head, "early", 2)]) == records(avoid=f"{head_file}:early@2")
    assert records(heads=[head]) == records(heads=f"{head_file}:very_late")
    assert "to 'very_late'. For another class" in caplog.text
    with pytest.raises(JaxctrlError, match="early, very_late"):
        records(heads=[(head, "late")])


def test_the_public_vector_is_the_one_that_generate_uses(options, head_file):
    aim = {"model": options["model"], "heads": f"{head_file}:early", "words": "a, b"}
    vector = jaxctrl.steering_vector(**aim)
    assert np.abs(vector.direction).sum(axis=1).all()
    for strength in (3, -3):
        by_name = jaxctrl.generate("one", method="vector", strength=strength, **options | aim)
        assert texts(by_name) == texts(jaxctrl.generate("one", method=vector, strength=strength, **options))


@pytest.mark.parametrize("method", ["pplm", "weighted", "vector"])
def test_a_negative_strength_is_avoiding(options, method):
    negative = jaxctrl.generate("one", words="a, b", method=method, strength=-2, **options)
    avoiding = jaxctrl.generate("one", avoid="a, b", method=method, strength=2, **options)
    assert [(each.text, each.score) for each in negative] == [(each.text, each.score) for each in avoiding]
