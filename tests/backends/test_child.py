import asyncio
import os
import shutil

import pytest

from ayaserver.backends.child import ChildBackend
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.errors import StartupError
from ayaserver.settings import Settings

ENGINE = """
import os, signal, sys
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import Failure
link = Link(int(sys.argv[1]))
link.inbox.get()
"""


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGBUS)", "^A shard changed"),
        ("link.send(Failure('No folder /SIGBUS.'))", "^No folder"),
    ],
)
def test_a_shard_is_blamed_for_the_signal_and_not_for_its_name(
    tiny, tmp_path, monkeypatch, ending, said
):
    settings = Settings(model_dir=str(shutil.copytree(tiny(), tmp_path / "model")))
    backend = ChildBackend(settings, checkpoint := open_checkpoint(settings))
    os.truncate(checkpoint.shards[0], 100)
    (tmp_path / "failing.py").write_text(ENGINE + ending)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    backend.module = "failing"
    with pytest.raises(StartupError, match=said):
        asyncio.run(backend.start())
