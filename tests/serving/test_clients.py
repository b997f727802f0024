"""Four real clients against a real model. `make test-slow` installs them apart, since they pin other versions."""

import json
import subprocess

import pytest

from tests import helpers

pytestmark = [pytest.mark.slow, pytest.mark.download]

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PYTHON = helpers.ROOT / ".venv/clients/bin/python"
WITHOUT_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture(scope="module")
def address():
    if not PYTHON.exists():
        pytest.skip("needs `make .venv/clients/installed`")
    with helpers.serve_command("--model", MODEL, "--temperature", "0") as (_, address):
        yield address


@pytest.mark.parametrize("client", ["instructor", "pydantic_ai", "langchain", "litellm"])
def test_structured_output_and_a_tools_round_trip(address, client):
    environment = WITHOUT_TELEMETRY | {"OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_KEY": "none"}
    command = [PYTHON, helpers.ROOT / "tests/serving/clients/drive.py", client, MODEL]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["person"] == {"name": "Ada Park", "age": 36}
    assert found["asked_about"] == ["Paris"]
    assert "17" in found["answer"]
