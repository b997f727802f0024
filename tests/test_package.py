import doctest

import jaxctrl
from jaxctrl.core.methods import perturbation
from tests import helpers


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
