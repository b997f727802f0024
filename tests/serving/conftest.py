import contextlib
import dataclasses
import json
import threading
import time
import urllib.error
import urllib.request

import openai
import pytest

from jaxctrl.requests.controls import Control, write_control
from jaxctrl.serving import listening
from jaxctrl.serving.app import Server
from jaxctrl.serving.catalogue import Catalogue
from jaxctrl.serving.guard import Guard
from jaxctrl.serving.limits import Limits
from jaxctrl.serving.planning import Models
from tests import chats

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclasses.dataclass
class Served:
    address: str
    client: openai.OpenAI

    def fetch(self, path, body=None, **headers):
        """Returns the status and the text."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with _DIRECT.open(urllib.request.Request(self.address + path, data, headers), timeout=120) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name):
        lines = self.fetch("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"jaxctrl_{name}"))

    def wait_for(self, **metrics):
        for _ in range(3000):
            if all(self.metric(name) == value for name, value in metrics.items()):
                return
            time.sleep(0.02)
        pytest.fail(f"The metrics never came to {metrics}.")


@pytest.fixture(scope="session")
def connect():
    def connected(address, key="none"):
        direct = openai.DefaultHttpxClient(trust_env=False)
        return Served(address, openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0, http_client=direct))

    return connected


@pytest.fixture(scope="session")
def chatty(model_folder):
    return chats.chat_model(model_folder, chats.PLAIN)


@pytest.fixture(scope="session")
def control(tmp_path_factory, chatty):
    path, settings = tmp_path_factory.mktemp("control") / "lettered.json", {"method": "weighted", "strength": 2.0}
    write_control(path, Control("tiny", chatty.fingerprint, {"words": ["q, r"]}, settings))
    return path


@pytest.fixture(scope="session")
def start(chatty, topic, control, connect):
    @contextlib.contextmanager
    def started(key="", warms_up=False, model=None, **limits):
        controls = [] if model else [str(control)]
        models = Models({"model": model or chatty}, controls, Catalogue({"topics": [topic]}), Limits.of(limits))
        with listening.bound("127.0.0.1", 0, guard := Guard(key)) as listener:
            server = listening.server_of(Server(models, guard, warms_up).app, models.limits.max_shutdown)
            (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
            try:
                yield connect(listening.address_of(listener), key or "none")
            finally:
                server.should_exit = True
                thread.join()

    return started


@pytest.fixture(scope="session")
def served(start):
    with start(max_length=90) as running:
        yield running
