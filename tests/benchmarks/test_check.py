import re

import pytest

from benchmarks import cases
from benchmarks.check import CASES, TRACES, check
from tests import helpers

ENDLESS = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import time; time.sleep(999)'])"


def test_the_report_has_every_part_that_passed_failed_or_was_stopped(tmp_path):
    parts = {"Good": ("-c", "print('fine')"), "Bad": ("-c", "1 / 0"), "Endless": ("-c", ENDLESS)}
    assert check({"Good": parts["Good"]}, 600, tmp_path / "good")
    assert not check({"Bad": parts["Bad"], "Good": parts["Good"]}, 600, tmp_path / "bad")
    assert not check({"Endless": parts["Endless"]}, 0.5, tmp_path / "endless")
    report = (tmp_path / "bad").read_text() + (tmp_path / "endless").read_text()
    for expected in ("Bad: failed", "ZeroDivisionError", "Good: passed", "fine", "Endless: ran out of time"):
        assert expected in report


@pytest.mark.slow
def test_the_whole_check_passes_on_the_device_at_hand(tmp_path):
    report = tmp_path / "report.md"
    done = helpers.python("-m", "benchmarks.check", "--minutes", 60, "--out", report)
    assert done.returncode == 0, report.read_text()
    assert re.findall(r"^## (\w+): passed", report.read_text(), re.MULTILINE) == [
        "Devices",
        "Traces",
        "Benchmark",
        "Tests",
    ]


def test_the_check_names_tests_and_cases_that_exist():
    assert (helpers.ROOT / TRACES[-1]).is_file()
    assert all(any(case.name.startswith(name) for case in cases.CASES) for name in CASES)
