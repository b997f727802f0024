import ast
import doctest

import jaxctrl
from jaxctrl.steering import perturbation
from tests import helpers

LAYERS = ["lm", "attributes", "steering", "maskgan", "files", "evaluation", "pipelines", "cli"]


def test_imports_run_one_way():
    for rank, layer in enumerate(LAYERS):
        for path in (helpers.ROOT / "jaxctrl" / layer).rglob("*.py"):
            modules = [
                node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)
            ]
            imported = {module.split(".")[1] for module in modules if module.startswith("jaxctrl.")}
            assert imported.isdisjoint(LAYERS[rank + 1 :]), path


def test_importing_touches_no_device_and_loads_nothing_heavy():
    script = """
import sys, jaxctrl.cli.app
assert "jax" not in sys.modules
from jaxctrl import *
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
assert not {"torch", "matplotlib", "transformers"} & set(sys.modules)
"""
    result = helpers.python("-c", script)
    assert result.returncode == 0, result.stderr


def test_every_public_name_is_documented():
    assert [name for name in jaxctrl.__all__ if not getattr(jaxctrl, name).__doc__] == []


def test_docstring_examples():
    result = doctest.testmod(perturbation)
    assert result.attempted
    assert not result.failed
