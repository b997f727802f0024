"""Greedy runs of the PPLM authors' script, and the tolerances that a float32 version must meet."""

import json

import numpy as np

from tests.helpers import DATA, shared


def load(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


def bag_files(trace, folder):
    paths = []
    for index, words in enumerate(trace["bags"]):
        if isinstance(words, str):
            paths.append(shared(f"pplm/wordlists/{words}.txt"))
        else:
            paths.append(folder / f"bag{index}.txt")
            paths[-1].write_text("\n".join(words))
    return paths


def head_file(trace):
    random = trace["head"] == "random_head"
    return DATA / "random_head.pt" if random else shared(f"pplm/heads/{trace['head']}_classifierhead.pt")


def assert_met(trace, tokens, losses, probs=None):
    assert list(tokens) == trace["new_ids"]
    np.testing.assert_allclose(losses, trace["losses"], atol=5e-3, rtol=0)
    if probs is not None:
        likeliest = np.take_along_axis(np.asarray(probs), np.array(trace["top5_ids"]), axis=1)
        np.testing.assert_allclose(likeliest, trace["top5_probs"], atol=2e-3, rtol=0)
