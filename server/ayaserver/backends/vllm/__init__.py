"""The vLLM backend: vLLM's `AsyncLLM`, in a child process.

The front never imports vLLM. That would stall its probes for seconds, may initialise a GPU, and
would replace its metrics. And one process group holds all that vLLM starts, so none is left behind.
"""

import asyncio
import shutil
import tempfile
from pathlib import Path

from ayaserver.backends.child import ChildBackend
from ayaserver.backends.vllm.adapters import laid_out
from ayaserver.contract import Capacity


class VllmBackend(ChildBackend):
    module = "ayaserver.backends.vllm"
    _scratch: Path | None = None  # the front owns this folder, since the child ends by a kill

    async def start(self) -> Capacity:
        if self._checkpoint.adapters and not self._stopping:
            self._scratch = Path(tempfile.mkdtemp(prefix="ayaserver-"))
            self._checkpoint = await asyncio.to_thread(laid_out, self._checkpoint, self._scratch)
        return await super().start()

    async def stop(self) -> None:
        await super().stop()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
