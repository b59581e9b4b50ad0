import json

from ayaserver.backends.choose import plan_for_backend
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.checkpoint.shipped import SHAPES
from ayaserver.hardware.cards import Hardware, named
from ayaserver.hardware.host import Host
from ayaserver.settings import Settings
from ayaserver.units import GIB

MODELS = SHAPES
AYA_8B, AYA_32B = MODELS / "aya-expanse-8b", MODELS / "aya-expanse-32b"
AYA_35B = MODELS / "aya-23-35b"
HOST = Host(total_bytes=256 * GIB, free_bytes=200 * GIB)


def describe(folder, **flags):
    return open_checkpoint(Settings(model_dir=str(folder), **flags), need_weights=False)


def plan_for(folder, gpus="mi210", host=HOST, **flags):
    """Plan for named cards or a tuple of them, on a host that does not depend on the machine."""
    hardware = Hardware(gpus=named(gpus).gpus if isinstance(gpus, str) else gpus, host=host)
    return plan_for_backend(Settings(**flags), describe(folder), hardware)


def write_config(folder, base=AYA_8B, **changes):
    config = json.loads((base / "config.json").read_text()) if base else {}
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder
