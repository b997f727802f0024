"""A program that was written against the latest release keeps working, but for what CHANGELOG.md lists."""

import copy
import re

import pytest

import jaxctrl
from tests import helpers
from tests.promises import record, surface

LATEST = "a23707c"

UNDOCUMENTED = {"Engine": ["of", "rows"]}
"""What has gone, and no page of that release showed."""
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def has_upgrade_step(name, changelog=None):
    """Whether the newest version's steps name it. An older version's say nothing of a new break."""
    newest = (changelog or (helpers.ROOT / "CHANGELOG.md").read_text()).split("\n## ")[1]
    steps = newest.partition("\n### Upgrading\n")[2].partition("\n### ")[0]
    return bool(re.search(rf"`{re.escape(name)}[` (]", steps))


def test_only_a_step_of_the_newest_version_excuses_a_break():
    changelog = "# C\n## 2\n### Upgrading\n- `a(x)`\n### Added\n- `b`\n## 1\n### Upgrading\n- `c`\n"
    assert [has_upgrade_step(name, changelog) for name in "abc"] == [True, False, False]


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
    if not old.get("values", {}).items() <= new.get("values", {}).items():
        yield "its values"


def test_every_name_takes_the_same_arguments():
    now = surface.names()
    broken = {
        name: list(broken_uses(old, now[name])) if name in now else ["gone"]
        for name, old in record.read(LATEST, "names").items()
    }
    assert [
        name for name, uses in broken.items() if uses != UNDOCUMENTED.get(name, []) and not has_upgrade_step(name)
    ] == []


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


def still_takes(now, old):
    """It may take several for one. A default of None leaves it to the function, whose outputs are recorded."""
    return any(
        now == old | several | default for several in ({}, {"several": True}) for default in ({}, {"default": None})
    )


def test_every_command_takes_the_same_flags():
    now = surface.commands()
    for command, old in record.read(LATEST, "commands").items():
        arguments, flags = now[command]["arguments"], now[command]["flags"]
        assert len(arguments) >= len(old["arguments"]), command
        assert all(map(still_takes, arguments, old["arguments"])), command
        added = [*arguments[len(old["arguments"]) :], *(flags[flag] for flag in flags.keys() - old["flags"].keys())]
        assert not any(each["required"] for each in added), command
        for flag, takes in old["flags"].items():
            assert still_takes(flags.get(flag, {}), takes) or has_upgrade_step(flag), (command, flag)


def test_the_options_behind_double_stars_are_still_taken(pretrained):
    (sample,) = record.read("91310ff", "outputs")["generate"]
    others = {"model": pretrained, "control": None, "preset": None, "batch_size": None, "backend": "jaxctrl"}
    (again,) = jaxctrl.generate("x", **sample["settings"], **others, dtype="float32")
    assert sample["settings"].items() <= again.record()["settings"].items()
