import pytest

from ayaserver import isolated


@pytest.fixture
def ask(tmp_path, monkeypatch):
    def ask(code, *arguments, seconds=60):
        (tmp_path / "asked.py").write_text(f"import os, sys, time\n{code}")
        return isolated.ask("asked", *arguments, answer_type=tuple[str, ...], seconds=seconds)

    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    return ask


def test_the_answer_is_found_among_what_libraries_print(ask):
    code = "from ayaserver.isolated import answer\nprint(end='a'); answer(sys.argv[1:]); print('b')"
    assert ask(code, "two\nlines", "é") == ("two\nlines", "é")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("sys.exit('first\\nlast')", "ended with status 1 (last)"),
        ("print('only here')", "ended with status 0 (only here)"),
        ("os.kill(os.getpid(), 9)", "ended with SIGKILL (no message)"),
    ],
)
def test_an_early_end_is_described(ask, code, message):
    with pytest.raises(isolated.NoAnswerError) as caught:
        ask(code)
    assert (str(caught.value), caught.value.hung) == (message, False)


def test_a_hang_is_ended(ask):
    with pytest.raises(isolated.NoAnswerError, match=r"no answer in 0\.1 s") as caught:
        ask("time.sleep(60)", seconds=0.1)
    assert caught.value.hung
