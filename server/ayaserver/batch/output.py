"""The output as a file of lines: locked, appended to, and rid of lines without losing any."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from ayaserver.errors import StartupError


class OutputFile:
    def __init__(self, path: str) -> None:
        self.path, self.superseded_path = path, f"{path}.superseded"
        with self._writing():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            if os.path.exists(path) and not os.path.isfile(path):
                raise StartupError(f"--output {path} must be a file, to resume from.")
            self._file = open(path, "a+b")  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(f"Another run is writing to --output {path}.") from None
        except OSError:
            pass  # some network file systems have no locks

    def __iter__(self) -> Iterator[bytes]:
        # A reader of its own, since an old buffer would hide what another program has changed.
        with self._writing(), open(self._file.fileno(), "rb", closefd=False) as reader:
            reader.seek(0)
            yield from reader

    def append(self, data: bytes) -> None:
        with self._writing():
            self._file.write(data)
            self._file.flush()

    def drop_end(self, length: int) -> None:
        with self._writing():
            self._file.truncate(os.fstat(self._file.fileno()).st_size - length)

    def sync(self) -> None:
        """A killed process loses nothing without this, but a lost machine would."""
        with self._writing():
            os.fsync(self._file.fileno())

    def require_in_place(self) -> None:
        with self._writing():
            ours = os.fstat(self._file.fileno())
            if os.path.exists(self.path) and os.path.samestat(ours, os.stat(self.path)):
                return
        self._set_aside(self)
        raise StartupError(
            f"--output {self.path} was replaced or removed during the run. Its results are now in "
            f"{self.superseded_path}. Append that to the output to use them, and start again."
        )

    def keep_only(self, is_kept: Callable[[int], bool]) -> None:
        """Lines count from 1. The others are safe beside the output before they leave it."""
        self._set_aside(data for number, data in enumerate(self, 1) if not is_kept(number))
        target = os.path.realpath(self.path)
        with self._writing():
            with self._beside(partial := f"{target}.partial", "wb") as file:
                file.writelines(data for number, data in enumerate(self, 1) if is_kept(number))
            shutil.copymode(target, partial)
            os.replace(partial, target)

    def close(self) -> None:
        with suppress(OSError):  # a write that failed was reported then
            self._file.close()

    def _set_aside(self, lines: Iterable[bytes]) -> None:
        with self._writing(), self._beside(self.superseded_path, "a+b") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")
            file.writelines(lines)

    @contextmanager
    def _beside(self, path: str, mode: str) -> Iterator[IO[bytes]]:
        """A file for results, which is as private as the output, and on the disk at the end."""
        rights = os.fstat(self._file.fileno()).st_mode & 0o666
        with open(path, mode, opener=lambda name, flags: os.open(name, flags, rights)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            other = error.filename not in (None, self.path)
            name = f"{error.filename}, for --output," if other else f"--output {self.path}"
            raise StartupError(
                f"{name} cannot be written: {error.strerror}. Mend that and start again: what is "
                "in the file is kept."
            ) from None
