import dataclasses
import http.client
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import pytest
from hypothesis import strategies as st

from jaxctrl import JaxctrlError
from jaxctrl.engine.batch import Batch
from jaxctrl.runtime.compiling import Traced
from jaxctrl.serving.bodies.chats import Chat
from jaxctrl.serving.bodies.common import OUR_KEYS, parse
from jaxctrl.serving.bodies.completions import Completion
from jaxctrl.serving.catalogue import Catalogue
from jaxctrl.serving.limits import Limits
from jaxctrl.serving.planning import Models
from tests import helpers

LONG = {"prompt": "x", "max_tokens": 80, "min_length": 80, "seed": 1}


def error_of(answer):
    status, text = answer
    return status, json.loads(text)["error"]["param"]


@pytest.fixture
def gate(monkeypatch):
    """While it is clear, steps add no token."""
    is_open, step = threading.Event(), Batch.step
    monkeypatch.setattr(Batch, "step", lambda batch: step(batch) if is_open.wait(0.005) else [])
    yield is_open
    is_open.set()


def sent(served, body):
    connection = http.client.HTTPConnection(served.address.removeprefix("http://"))
    connection.request("POST", "/v1/completions", json.dumps(body))
    return connection


def test_what_cannot_be_honoured_is_refused_by_name(served, topic, model_folder):
    refused = {
        "suffix": "a", "frequency_penalty": 2.5, "best_of": 3, "logprobs": 21, "temperature": "hot", "n": 65,
        "max_tokens": 91, "particles": 33, "top_k": 5000, "iterations": 11, "step_size": 0.5, "stop": [""],
        "topics": topic, "guides": f"{topic}:a", "avoid": "../letters", "heads": "sentiment:positive",
        "vectors": topic, "scorer": "owner/name:label", "adapter": str(model_folder), "expert": str(model_folder),
        "control": topic, "method": "own.py:Method", "schema": topic, "require": [1], "keep": 1,
    }  # fmt: skip
    for name, value in refused.items():
        assert error_of(served.fetch("/v1/completions", {"prompt": "x", name: value})) == (400, name)
    image = {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}
    assert error_of(served.fetch("/v1/chat/completions", image)) == (400, "messages")
    assert error_of(served.fetch("/v1/completions", {"prompt": "x", "model": str(model_folder)})) == (404, "model")
    assert error_of(served.fetch("/v1/completions", {"prompt": "x" * 2**20})) == (413, None)
    for body in (b"{", b"[" * 10_000, b"[]", b'{"prompt": "\\ud800"}', b'{"prompt": [999]}', b'{"prompt": [[]]}'):
        assert error_of(served.fetch("/v1/completions", body))[0] == 400


def test_a_ban_is_never_read_as_a_file(chatty, topic):
    ask = parse(Completion, json.dumps({"prompt": "x", "ban": topic}).encode())
    (request,) = Models({"model": chatty}, (), Catalogue({}), Limits()).requests(ask)
    assert request.spec.rules.banned == (topic,)


def test_any_json_in_any_field_is_planned_or_refused(chatty):
    models = Models({"model": chatty}, (), Catalogue({}), Limits())
    scalars = st.sampled_from([None, True, 0, 1, -1, 10**30, 0.5, 1e308, "", "a", "a|b", "(", "space", "²", "\0"])
    values = (
        scalars
        | st.lists(scalars | st.lists(scalars), max_size=2)
        | st.dictionaries(st.text("1a²", max_size=2), scalars)
    )
    names = sorted({*OUR_KEYS, *Completion.model_fields})

    @hypothesis.settings(max_examples=600, derandomize=True, deadline=None, database=None)
    @hypothesis.given(st.dictionaries(st.sampled_from(names), values, min_size=1, max_size=2))
    def check(fields):
        try:
            assert models.requests(parse(Completion, json.dumps({"prompt": "x"} | fields).encode()))
        except JaxctrlError as error:
            assert str(error)

    check()


def test_hosts_origins_and_keys(served, start, cli):
    own = served.address
    assert [served.fetch("/v1/models", **headers)[0] for headers in ({}, {"Origin": own}, {"Host": "localhost:1"})] == [
        200
    ] * 3
    for headers in ({"Host": "example.test"}, {"Origin": "http://example.test"}, {"Origin": "null"}):
        assert [served.fetch(path, body, **headers)[0] for path, body in (("/", None), ("/v1/completions", LONG))] == [
            403
        ] * 2
    with start(key="secret") as locked:
        keys = ({}, {"Authorization": "Bearer é"}, {"Authorization": "Bearer secret"})
        assert [locked.fetch(path, **key)[0] for path in ("/v1/models", "/metrics") for key in keys] == [
            401,
            401,
            200,
        ] * 2
        assert (locked.fetch("/v1/completions", LONG)[0], locked.fetch("/health")[0]) == (401, 200)
    cli("serve", "--host", "0.0.0.0").assert_refused("JAXCTRL_API_KEY")
    cli("serve", "--port", own.rpartition(":")[2]).assert_refused("Cannot listen")


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_leaves_frees_its_slot_and_a_full_server_says_so(start, gate, streams):
    with start(max_requests=2, max_variants=1) as served:
        first = sent(served, LONG | {"stream": streams})
        served.wait_for(running_samples=1)
        assert served.fetch("/v1/completions", LONG | {"method": "plain"})[0] == 429
        second = sent(served, LONG)
        served.wait_for(running_samples=2)
        assert served.fetch("/v1/completions", LONG)[0] == 429
        first.close()
        served.wait_for(running_samples=1, open_requests=1)
        gate.set()
        assert json.load(second.getresponse())["usage"]["completion_tokens"] == 80


def test_one_request_s_compiling_or_error_holds_up_no_other(served, monkeypatch):
    expected, compile_ = json.loads(served.fetch("/v1/completions", LONG)[1])["choices"], Traced.compile
    is_compiling, may_fail = threading.Event(), threading.Event()

    def stuck(traced):
        if hasattr(traced._code, "compile") and getattr(traced.results[1], "alternatives", None):
            is_compiling.set()
            may_fail.wait()
            raise JaxctrlError("No room.")
        return compile_(traced)

    monkeypatch.setattr(Traced, "compile", stuck)
    with ThreadPoolExecutor(1) as pool:
        new_kind = pool.submit(served.fetch, "/v1/completions", LONG | {"logprobs": 20})
        try:
            assert is_compiling.wait(60)
            assert json.loads(served.fetch("/v1/completions", LONG)[1])["choices"] == expected
        finally:
            may_fail.set()
        assert "No room." in new_kind.result()[1]
    served.wait_for(running_samples=0, waiting_rows=0, open_requests=0)


@pytest.mark.thorough
def test_the_command_finishes_its_requests_on_sigterm_and_logs_no_prompt(model_folder, connect):
    with helpers.serve_command("--model", model_folder) as (process, address):
        served, steered = connect(address), {"prompt": "secret", "words": "q, " + "secret" * 9, "method": "weighted"}
        connection = sent(served, LONG | steered)
        served.wait_for(open_requests=1)
        process.send_signal(signal.SIGTERM)
        assert json.load(connection.getresponse())["usage"]["completion_tokens"] == 80
        assert (process.wait(60), process.stderr.read()) == (0, "")


@pytest.mark.thorough
def test_a_stream_that_is_never_read_cannot_hold_up_a_shutdown(start, gate):
    with start(max_shutdown=1) as served:
        connection = sent(served, LONG | {"stream": True})
        served.wait_for(running_samples=1)
    assert connection.getresponse().status == 503


def test_health_waits_for_the_warm_up(start, gate):
    with start(warms_up=True) as served:
        assert served.fetch("/health") == (503, '{"status":"warming up"}')
        gate.set()
        while served.fetch("/health")[0] != 200:
            served.metric("running_samples")
        served.wait_for(running_samples=0, tokens=0)


def test_sampling_comes_from_the_request_the_flags_and_the_model_in_that_order(chatty):
    configured = dataclasses.replace(chatty, generation_config={"do_sample": True, "temperature": 0.6, "top_k": 20})

    def sampling(flags, **fields):
        body = json.dumps({"messages": [{"role": "user", "content": "hi"}]} | fields).encode()
        (request,) = Models({"model": configured, **flags}, (), Catalogue({}), Limits()).requests(parse(Chat, body))
        return request.spec.temperature, request.spec.top_k

    assert sampling({}) == (0.6, 20)
    assert sampling({"temperature": 0.2}) == (0.2, 20)
    assert sampling({"temperature": 0.2, "top_k": 5}, temperature=0.9) == (0.9, 5)


def test_offered_files_are_checked_at_the_start(roomy_folder, adapter_folder):
    catalogue = Catalogue({"adapter": [str(adapter_folder)]})
    with pytest.raises(JaxctrlError, match=adapter_folder.name):
        Models({"model": str(roomy_folder)}, (), catalogue, Limits())
