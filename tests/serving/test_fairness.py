"""No request starves another. These count steps, and time nothing."""

import collections
import threading
from concurrent.futures import CancelledError

import pytest

from jaxctrl.engine import choosing, live, sizes
from jaxctrl.engine.fairness import TimeShares
from jaxctrl.engine.live import LiveScheduler
from jaxctrl.engine.waiting import Waiting
from jaxctrl.requests.planner import Planner
from tests import chats


@pytest.fixture
def engine(roomy_folder):
    planner = Planner({"model": chats.chat_model(roomy_folder, chats.PLAIN), "chat": False, "stop_at_end": False})
    return LiveScheduler(planner, most_batches=4, threads=2, prefix_bytes=0)


def added(engine, prompt="x", **options):
    waiting = engine.prepare(engine._planner.request(prompt, **options))
    engine.add(waiting)
    return waiting.ticket


def running(engine):
    return collections.Counter(row.ticket for row in engine.rows)


def test_a_large_request_leaves_slots_for_a_small_one(engine, monkeypatch):
    monkeypatch.setattr(sizes, "most_rows", lambda: 4)
    large = added(engine, samples=40, length=90)
    while running(engine)[large] < 4:
        engine.step()
    monkeypatch.setattr("jaxctrl.engine.batch._SECONDS_IF_COMPILED", 600)
    small = added(engine, length=2)
    for _ in range(3):
        engine.step()
        assert running(engine)[large] == 4
    assert engine.waiting_rows == 36 and small not in {
        each.ticket for b in engine._batches.values() for each in b.waiting
    }


def test_a_long_prompt_is_read_between_a_streams_steps(engine, monkeypatch):
    monkeypatch.setattr(live, "_STEPS_OF_A_PAUSE", 0)
    added(engine, length=90)
    while not engine.rows:
        engine.step()
    (stream,) = engine.rows
    monkeypatch.setattr("jaxctrl.engine.batch._SECONDS_IF_COMPILED", 600)
    steps_at_each_chunk = []
    read_on = Waiting.read_on
    monkeypatch.setattr(
        Waiting, "read_on", lambda *given: steps_at_each_chunk.append(stream.share_done) or read_on(*given)
    )
    long = added(engine, "y" * 320, length=4)
    while not running(engine)[long]:
        engine.step()
    assert len(set(steps_at_each_chunk)) == len(steps_at_each_chunk) == 20


def test_slow_steps_are_taken_less_often():
    shares = TimeShares()
    seconds = {"slow": 9.0, "quick": 1.0}
    shares.charge(shares.next(["slow"]), 500.0)
    taken = collections.Counter()
    for _ in range(100):
        worker = shares.next(list(seconds))
        shares.charge(worker, seconds[worker])
        taken[worker] += 1
    assert taken == {"slow": 10, "quick": 90}


def test_choices_are_dropped_once_their_client_has_left(engine, monkeypatch):
    is_dropped = threading.Event()
    passes = []
    read = choosing._read_texts
    monkeypatch.setattr(
        choosing, "_read_texts", lambda *given, **named: passes.append(is_dropped.set()) or read(*given, **named)
    )
    with pytest.raises(CancelledError):
        engine.choose(
            engine._planner.request("x", choices=[f"a{number}" for number in range(500)], stop_at_end=True), is_dropped
        )
    assert len(passes) == 1
