import dataclasses
import doctest
import inspect
import json
import pickle
from typing import NamedTuple

import jax.numpy as jnp
import jaxtyping
import pytest

import jaxctrl
from jaxctrl.core.methods import perturbation
from tests import helpers
from tests.promises import surface


def test_importing_touches_no_device_and_loads_nothing_heavy():
    script = """
import sys, jaxctrl.cli.app
assert "jax" not in sys.modules
from jaxctrl import *
from jaxctrl.maskgan import *
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
assert not {"torch", "matplotlib", "transformers"} & set(sys.modules)
"""
    result = helpers.python("-c", script)
    assert result.returncode == 0, result.stderr


def is_documented(value):
    """A dataclass or a named tuple without a docstring is given its signature as one."""
    return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__.rpartition('.')[2]}(")


def test_every_public_name_is_documented():
    @dataclasses.dataclass
    class Bare:
        field: int

    class BareTuple(NamedTuple):
        field: int

    assert not is_documented(Bare)
    assert not is_documented(BareTuple)
    names = {name: value for name, value in surface.public_names().items() if callable(value)}
    assert [name for name, value in names.items() if not is_documented(value)] == []


def test_every_type_that_is_returned_is_public():
    public = surface.public_names().values()
    functions = [value for value in public if inspect.isfunction(value)]
    functions += [
        method
        for cls in public
        if inspect.isclass(cls)
        for method in vars(cls).values()
        if inspect.isfunction(method) and not method.__name__.startswith("_")
    ]
    returned = {cls for function in functions for cls in surface.returned_classes(function)}
    assert jaxctrl.Sample in returned
    assert [cls.__name__ for cls in returned if cls not in public] == []


def test_a_result_is_a_dictionary_with_attributes():
    report = jaxctrl.HeadReport(accuracy=0.5, texts=2, classes={})
    assert report == json.loads(json.dumps(report)) == {"accuracy": 0.5, "texts": 2, "classes": {}}
    assert (pickle.loads(pickle.dumps(report)).texts, report.trained_on) == (2, None)
    assert not hasattr(report, "acuracy")


def test_the_tests_check_array_shapes():
    with pytest.raises(jaxtyping.TypeCheckError):
        perturbation.kl_divergence(jnp.zeros((2, 3)), jnp.zeros((1, 3)))


def test_docstring_examples():
    result = doctest.testmod(perturbation)
    assert result.attempted
    assert not result.failed
