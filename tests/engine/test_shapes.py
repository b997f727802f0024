import json
import re
from typing import Literal

import numpy as np
import pydantic
import pytest

import jaxctrl
from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.engine import choosing
from tests.constraints.checker import holds


class Ticket(pydantic.BaseModel):
    team: Literal["a", "b"]
    note: str


def test_every_sample_is_whole_at_the_length_that_a_refusal_names(pretrained):
    options = {"model": pretrained, "schema": Ticket, "samples": 4, "require": "c", "ban": "a", "particles": 1}
    with pytest.raises(jaxctrl.JaxctrlError, match="shortest text of the schema takes") as refusal:
        jaxctrl.generate("So ", length=5, **options)
    least = int(re.search(r"length to (\d+)", str(refusal.value))[1])
    for length in (least, least + 9):
        for sample in jaxctrl.generate("So ", length=length, **options):
            assert sample.value.team == "b"
            assert holds(sample.value.note, "c")
            assert sample.record()["value"] == sample.value.model_dump()


def test_each_row_has_its_own_shape_and_a_file_of_them_resumes(cli, model_folder, tmp_path):
    rows = [
        {"prompt": "So ", "regex": r"[a-c]{3}-\d"},
        {"prompt": "So", "choices": "a, b", "value": 1},
        {"prompt": "So "},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (schema := tmp_path / "schema.json").write_text(json.dumps(Ticket.model_json_schema()))
    command = ["generate", "--prompts", tmp_path / "rows.jsonl", "--model", model_folder, "--schema", schema]
    command += ["--length", 40, "--samples", 4, "--out", out := tmp_path / "out.jsonl"]
    assert cli(*command).code == 0
    whole = out.read_text()
    coded, chosen, ticket = map(json.loads, whole.splitlines()[::4])
    assert re.fullmatch(r"[a-c]{3}-\d", coded["value"])
    assert chosen["value"] == max(chosen["choice_probs"], key=chosen["choice_probs"].get)
    assert (chosen["continuation"], chosen["input_value"]) == (" " + chosen["value"], 1)
    assert Ticket(**ticket["value"]).model_dump() == json.loads(ticket["continuation"])
    out.write_text("".join(whole.splitlines(keepends=True)[:5]))
    assert cli(*command).code == 0
    assert out.read_text() == whole
    schema.write_text('{"type": "null"}')
    cli(*command).assert_refused("schema = ")


def test_a_choice_has_the_probability_of_its_whole_text_and_its_end(pretrained):
    prompt, is_end = pretrained.encode("So"), vocabulary_of(pretrained).is_boundary

    def chance(text):
        ids = prompt + pretrained.tokenize(text)
        logits = np.exp(
            np.float64(
                pretrained.model.logits(pretrained.model.prefill(np.array([ids + [0] * (8 - len(ids))])).hidden)[0]
            )
        )
        probs = (logits / logits.sum(axis=-1, keepdims=True))[len(prompt) - 1 :]
        return (
            probs[np.arange(len(ids) - len(prompt)), ids[len(prompt) :]].prod()
            * probs[len(ids) - len(prompt), is_end].sum()
        )

    wanted = {
        name: sum(chance(space + form) for space in ("", " ") for form in (name, name.capitalize()))
        for name in ("a", "ab", "a b")
    }
    wanted["a"] -= wanted["a b"]
    samples = jaxctrl.generate("So", model=pretrained, choices=list(wanted), temperature=5.0, samples=200)
    assert samples[0].choice_probs == pytest.approx(
        {name: each / sum(wanted.values()) for name, each in wanted.items()}, rel=1e-4
    )
    tempered = np.array(list(wanted.values())) ** 0.2
    shares = [np.mean([sample.value == name for sample in samples]) for name in wanted]
    assert shares == pytest.approx(tempered / tempered.sum(), abs=0.1)


@pytest.mark.thorough
def test_a_shape_holds_under_steering_and_particles(pretrained, topic):
    options = {"topics": topic, "method": "pplm", "particles": 3, "samples": 2, "length": 12}
    samples = jaxctrl.generate("So", model=pretrained, regex="( [a-z]{1,2}){3,}!", require="q", **options)
    assert all(re.fullmatch("( [a-z]{1,2}){3,}!", each.value) and holds(each.value, "q") for each in samples)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "a", "stop": "b"}, "Leave out stop"),
        ({"regex": "a", "min_length": 1}, "Leave out min_length"),
        ({"regex": "a", "ban": "a"}, "No text fits the regex"),
        ({"choices": "a, b", "ban": "a", "top_k": 3}, "and no ban, top_k"),
        ({"choices": "a, bcd", "length": 2}, "A choice takes 4"),
    ],
)
def test_what_contradicts_a_shape_is_refused(pretrained, options, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        jaxctrl.generate("So", model=pretrained, **options)


def schema_with(name):
    return {"properties": {name: {"type": "integer"}}, "required": [name]}


def test_schemas_are_built_once_each_when_their_turn_comes_and_share_a_batch(pretrained, monkeypatch):
    built = []
    build = jaxctrl.constraints.compiler.transitions
    monkeypatch.setattr(
        "jaxctrl.constraints.compiler.transitions", lambda *given, **named: built.append(1) or build(*given, **named)
    )
    options = {"model": pretrained, "length": 16, "batch_size": 4}
    jaxctrl.stream([{"prompt": "x", "schema": schema_with(f"a{number}")} for number in range(200)], **options)
    assert len(built) <= 20

    built.clear()
    engine = jaxctrl.Engine(**options)
    names = "abcdefghij" * 2
    for name in names:
        engine.submit("x", schema=schema_with(name))
    assert (len(built), len(engine._scheduler._batches)) == (10, 1)
    values = {}
    while engine.is_busy:
        values |= {piece.request: piece.sample.value for piece in engine.step() if piece.sample}
    assert [list(values[ticket]) for ticket in sorted(values)] == [[name] for name in names]


def test_counted_lengths_and_unique_items_hold_in_what_is_streamed(pretrained):
    schema = {"type": "array", "items": {"maxLength": 1, "pattern": "^[ab]*$"}, "maxItems": 9, "uniqueItems": True}
    options = {"model": pretrained, "schema": schema, "length": 16, "samples": 4, "top_k": 0, "logit_bias": {",": 9}}
    pieces = list(jaxctrl.stream("x", **options))
    for sample in (piece.sample for piece in pieces if piece.sample):
        assert set(sample.value) <= {"", "a", "b"}
        assert len(set(sample.value)) == len(sample.value)
        assert (
            "".join(piece.text for piece in pieces if piece.sample_index == sample.sample_index) == sample.continuation
        )
    with pytest.raises(jaxctrl.JaxctrlError, match="cannot enforce uniqueItems"):
        jaxctrl.make_constraint(pretrained, schema=schema)


def test_choices_come_from_a_file_and_the_prompt_is_read_once(pretrained, tmp_path, monkeypatch):
    (tmp_path / "labels.txt").write_text("".join(f"a {number}\n" for number in range(100)))
    reads = []
    read = choosing._read_prompt
    monkeypatch.setattr(choosing, "_read_prompt", lambda *given, **named: reads.append(1) or read(*given, **named))
    (sample,) = jaxctrl.generate("So", model=pretrained, choices=str(tmp_path / "labels.txt"))
    assert (len(sample.choice_probs), len(reads)) == (100, 1)
