"""The image's `vllm` command. `vllm serve` starts ayaserver, and all else reaches vLLM.

KServe's LLMInferenceService runs that command, so its users change only the image.
"""

import os
import sys
from importlib import metadata

from ayaserver import logs
from ayaserver.settings import parse_log_settings


def main() -> None:
    argv = sys.argv[1:]
    if argv[:1] == ["serve"]:
        logs.configure(parse_log_settings(argv, os.environ).log_format)
        logs.event("`vllm serve` starts ayaserver here", version=metadata.version("ayaserver"))
        os.execv(sys.executable, [sys.executable, "-P", "-m", "ayaserver", *argv])
    try:
        vllm = metadata.distribution("vllm")
    except metadata.PackageNotFoundError:
        sys.exit("vLLM is not installed, so only `vllm serve` works, which starts ayaserver.")
    if argv in (["--version"], ["-v"]):
        print(vllm.version)  # as vLLM would, after many seconds of imports
        return
    sys.argv[0] = "vllm"
    sys.exit(vllm.entry_points.select(group="console_scripts")["vllm"].load()())


if __name__ == "__main__":
    main()
