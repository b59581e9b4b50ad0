import json
import logging
import threading

import pytest

from ayaserver import logs, progress


@pytest.fixture
def report(monkeypatch, capsys):
    """What a job shows once it has been polled."""

    def report(log_format, is_terminal, total):
        polled = threading.Event()
        monkeypatch.setattr(progress.Console, "is_terminal", is_terminal)
        monkeypatch.setattr(progress, "LINE_SECONDS", 0.01)
        monkeypatch.setattr(logging.root, "handlers", [])
        logs.configure(log_format)
        with progress.polled_progress(
            "Batch", total, "lines", lambda: polled.set() or 3, lambda: {"failed": 1}
        ):
            assert polled.wait(30)
        return capsys.readouterr().err

    return report


def test_a_log_gets_lines(report):
    shown = report("text", False, 8)
    assert "batch lines_done=3 lines=8 failed=1\n" in shown
    assert "\r" not in shown and "\x1b" not in shown


def test_a_json_log_stays_json_on_a_terminal(report):
    lines = [json.loads(line) for line in report("json", True, None).splitlines()]
    assert (lines[0]["lines_done"], lines[0]["lines"]) == (3, None)


@pytest.mark.parametrize(("total", "count"), [(8, "3/8"), (None, "3/?")])
def test_a_terminal_gets_a_bar(report, total, count):
    shown = report("text", True, total)
    assert count in shown and "failed=1" in shown and "lines_done" not in shown


def test_a_job_may_count_as_it_goes(monkeypatch, capsys):
    monkeypatch.setattr(progress.Console, "is_terminal", True)
    monkeypatch.setattr(logging.root, "handlers", [])
    with progress.progress("Quantizing", 9, "tensors") as advance:
        advance(2)
        advance(3)
    assert "5/9" in capsys.readouterr().err
