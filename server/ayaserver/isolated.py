"""Asks a module one question in a process of its own, since GPU code may hang or end a process."""

import re
import shlex
import signal
import subprocess
import sys
from typing import Any

import msgspec

_ANSWER = "answer: "


class NoAnswerError(Exception):
    """The process ended or hung first. The message continues a sentence after its subject."""

    def __init__(self, message: str, command: list[str], last_words: str, hung: bool) -> None:
        super().__init__(message)
        self.command, self.last_words, self.hung = shlex.join(command), last_words, hung


def ask(module: str, *arguments: str, answer_type: Any, seconds: float) -> Any:
    """Run a module that calls `answer`, and return that value."""
    # -P keeps the working directory, which may be a downloaded model, off the import path.
    command = [sys.executable, "-P", "-m", module, *arguments]
    try:
        child = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"gave no answer in {seconds:g} s", command, "", hung=True) from None
    if answers := re.findall(f"^{_ANSWER}(.*)", child.stdout, re.MULTILINE):
        return msgspec.json.decode(answers[-1], type=answer_type)
    status = child.returncode
    ending = signal.Signals(-status).name if status < 0 else f"status {status}"
    last_words = (child.stderr.strip() or child.stdout.strip()).rpartition("\n")[2]
    message = f"ended with {ending} ({last_words or 'no message'})"
    raise NoAnswerError(message, command, last_words, hung=False)


def answer(value: object) -> None:
    """Libraries print too, so the answer has a marked line of its own."""
    print(f"\n{_ANSWER}{msgspec.json.encode(value).decode()}", flush=True)
