"""What ranking by a head adds to the time of writing ten plain samples. Plain ones are the quickest to write."""

import json
import sys
import time
from typing import Any

import numpy as np

import jaxctrl
from benchmarks.cases import HEAD_CLASSES
from jaxctrl.targets.heads.file import Head

_PAIRS = 2


def main() -> None:
    jaxctrl.configure_process()
    model = jaxctrl.load_model(sys.argv[1])
    weight = np.random.default_rng(0).normal(0, 0.1, (HEAD_CLASSES, model.model.width)).astype("f")
    ranking = {"heads": [(Head("random", weight, weight[:, 0], tuple("abcde")), "c")], "keep": 1}

    def seconds(**options: Any) -> float:
        began = time.perf_counter()
        jaxctrl.generate("The lake", model=model, method="plain", samples=10, stop_at_end=False, **options)
        return time.perf_counter() - began

    seconds(length=2), seconds(length=2, **ranking)  # Compiles.
    written, ranked = np.sum([(seconds(), seconds(**ranking)) for _ in range(_PAIRS)], axis=0)
    print(json.dumps({"seconds": ranked / _PAIRS, "ranking_share": ranked / written - 1}))


if __name__ == "__main__":
    main()
