"""How far a long job has come: a bar on a terminal, and a line every few seconds in a log."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

from ayaserver import logs

LINE_SECONDS = 10.0
BAR_SECONDS = 0.25


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how many more units are done."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count

    with polled_progress(title, total, unit, lambda: done):
        yield advance


@contextmanager
def polled_progress(
    title: str,
    total: int | None,
    unit: str,
    done: Callable[[], int],
    details: Callable[[], Mapping[str, object]] = dict,
) -> Iterator[None]:
    """For a job that keeps its own count. Another thread calls `done` and `details`."""
    console = Console(stderr=True)
    if not console.is_terminal or logs.is_json():

        def write_line() -> None:
            logs.event(title.lower(), **{f"{unit}_done": done(), unit: total, **details()})

        with _repeating(write_line, LINE_SECONDS):
            yield
        return

    with _bar(console, unit) as bar:
        console.show_cursor()  # a process that is killed could not bring it back
        task = bar.add_task(title, total=total, details="")

        def draw() -> None:
            text = " ".join(f"{name}={value}" for name, value in details().items())
            bar.update(task, completed=done(), details=text, refresh=True)

        with _repeating(draw, BAR_SECONDS):
            yield
        draw()


def _bar(console: Console, unit: str) -> rich.Progress:
    return rich.Progress(
        rich.TextColumn("{task.description}"),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TextColumn(unit + " {task.fields[details]}"),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        auto_refresh=False,
        redirect_stdout=False,
    )


@contextmanager
def _repeating(report: Callable[[], None], seconds: float) -> Iterator[None]:
    def repeat() -> None:
        while not ended.wait(seconds):
            report()

    ended, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
