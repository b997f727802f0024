"""Hashes tell apart all that differs, and those that files hold never change."""

import functools

from jaxctrl.io.digests import digest


def test_which_object_comes_again_counts():
    a, b = [1], [2]
    assert digest([a, b, a]) != digest([a, b, b])


def test_what_lies_deep_counts():
    def nested(value):
        return functools.reduce(lambda inner, _: [inner], range(100), value)

    assert digest(nested(1)) != digest(nested(2))


def test_a_stored_hash_of_any_release_is_still_found(pretrained):
    assert digest("a", [1, 2.5], {"b": None}) == "8040c5f210b441788c0b73522e122a10"
    assert pretrained.fingerprint == "253d74e30df7bb760fb8019b0d7fcf9f92efcd085086b797"
    assert [pretrained.has_fingerprint(pretrained.fingerprint[:end]) for end in (16, 32, 48)] == [True] * 3
