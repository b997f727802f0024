from benchmarks.check import check

ENDLESS = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import time; time.sleep(999)'])"


def test_the_report_has_every_part_that_passed_failed_or_was_stopped(tmp_path):
    parts = {"Good": ("-c", "print('fine')"), "Bad": ("-c", "1 / 0"), "Endless": ("-c", ENDLESS)}
    assert check({"Good": parts["Good"]}, 600, tmp_path / "good")
    assert not check({"Bad": parts["Bad"], "Good": parts["Good"]}, 600, tmp_path / "bad")
    assert not check({"Endless": parts["Endless"]}, 0.5, tmp_path / "endless")
    report = (tmp_path / "bad").read_text() + (tmp_path / "endless").read_text()
    for expected in ("Bad: failed", "ZeroDivisionError", "Good: passed", "fine", "Endless: ran out of time"):
        assert expected in report
