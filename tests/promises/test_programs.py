"""A program that was written against a release keeps working."""

import copy
import json

import pytest

import jaxctrl
from tests import helpers
from tests.promises import surface

RELEASES = sorted((helpers.DATA / "releases").iterdir())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def broken_calls(old, new):
    by_name = {parameter["name"]: parameter for parameter in new}
    for place, parameter in enumerate(old):
        now = by_name.get(parameter["name"], {})
        if parameter["kind"] == "VAR_KEYWORD":
            if not any(each["kind"] == "VAR_KEYWORD" for each in new):
                yield "its further keywords"
        elif not now or now.get("default", "none") != parameter.get("default", now.get("default", "none")):
            yield f"the argument {parameter['name']}, or its default"
        elif parameter["kind"] in POSITIONAL and (new.index(now) != place or now["kind"] != parameter["kind"]):
            yield f"the place of {parameter['name']}"
    known = {parameter["name"] for parameter in old}
    for name, parameter in by_name.items():
        if name not in known and "default" not in parameter and not parameter["kind"].startswith("VAR_"):
            yield f"calls without {name}"


def broken_uses(old, new):
    yield from broken_calls(old.get("parameters", []), new.get("parameters", []) if "parameters" in old else [])
    yield from sorted(set(old.get("members", [])) - set(new.get("members", [])))
    for name, parameters in old.get("methods", {}).items():
        yield from broken_calls(parameters, new["methods"].get(name, []))
    if old.get("unpacks_to") not in (None, new.get("unpacks_to")):
        yield "unpacking"
    if not old.get("values", {}).items() <= new.get("values", {}).items():
        yield "its values"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_name_takes_the_same_arguments(release):
    now = surface.names()
    broken = {
        name: list(broken_uses(old, now[name])) if name in now else ["gone"]
        for name, old in recorded(release, "names").items()
    }
    assert {name: uses for name, uses in broken.items() if uses} == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda parameters: parameters.pop(),
        lambda parameters: parameters.reverse(),
        lambda parameters: parameters[1].update(default="other"),
        lambda parameters: parameters[1].pop("default"),
        lambda parameters: parameters[1].update(kind="KEYWORD_ONLY"),
        lambda parameters: parameters.append({"name": "more", "kind": "KEYWORD_ONLY"}),
    ],
)
def test_a_changed_signature_is_noticed(change):
    old = surface.describe(jaxctrl.load_head)
    new = copy.deepcopy(old)
    change(new["parameters"])
    assert list(broken_uses(old, new))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_command_takes_the_same_flags(release):
    now = surface.commands()
    for command, old in recorded(release, "commands").items():
        arguments, flags = now[command]["arguments"], now[command]["flags"]
        assert arguments[: len(old["arguments"])] == old["arguments"], command
        added = [*arguments[len(old["arguments"]) :], *(flags[flag] for flag in flags.keys() - old["flags"].keys())]
        assert not any(each["required"] for each in added), command
        for flag, takes in old["flags"].items():
            # A flag whose default is None leaves it to the function. The recorded outputs hold those.
            assert flags[flag] in (takes, takes | {"default": None}), (command, flag)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_options_behind_double_stars_are_still_taken(release, pretrained, topic):
    (sample,) = recorded(release, "outputs")["generate"]
    others = {"model": pretrained, "control": None, "preset": None, "batch_size": None, "backend": "jaxctrl"}
    (again,) = jaxctrl.generate("x", **sample["settings"], **others, dtype="float32")
    assert again.record()["settings"] == sample["settings"]

    flags = recorded(release, "commands")["jaxctrl run-pplm"]["flags"]
    printing = ("--no_cuda", "--colorama", "--verbosity", "--json")
    defaults = {flag[2:]: flags[flag]["default"] for flag in flags if flag.startswith("--") and flag not in printing}
    given = {"pretrained_model": pretrained.name, "bag_of_words": topic, "length": 3}
    (_, (spelt_out,)), (_, (left_out,)) = jaxctrl.run_pplm(**defaults | given), jaxctrl.run_pplm(**given)
    assert spelt_out.record() == left_out.record()
