"""An adapter's tensors under PEFT's usual names, whatever its trainer's wrappers added to them."""

import json
import re
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ayaserver.checkpoint.shards import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from ayaserver.errors import StartupError
from ayaserver.models.adapters import Adapter

# torch.compile, FSDP and activation checkpointing each add a part. A state dict that was saved
# without save_pretrained also keeps the adapter's name, usually `default`.
_ADDED = re.compile(
    r"(?<![^.])_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\."
    r"|(?<=\.lora_[AB]\.)[^.]+\.(?=weight$)"
)


def usual_keys(folder: Path, saved: Iterable[str]) -> dict[str, str]:
    """Each saved name, by its usual one."""
    keys: dict[str, str] = {}
    for name in saved:
        if (other := keys.setdefault(_ADDED.sub("", name), name)) != name:
            raise StartupError(
                f"{folder / ADAPTER_WEIGHTS} holds more than one adapter ({other} and {name}). "
                "Save the one to serve with PEFT's save_pretrained."
            )
    return keys


def with_usual_keys(adapter: Adapter, copy: Path) -> Adapter:
    """For vLLM, which reads only the usual names. If it has others, write the new folder `copy`."""
    with (adapter.folder / ADAPTER_WEIGHTS).open("rb") as source:
        header = json.loads(source.read(int.from_bytes(source.read(8), "little")))
        usual = {key: header[name] for key, name in usual_keys(adapter.folder, header).items()}
        if usual.keys() == header.keys():
            return adapter
        copy.mkdir(parents=True)
        shutil.copyfile(adapter.folder / ADAPTER_CONFIG, copy / ADAPTER_CONFIG)
        text = json.dumps(usual).encode()
        text += b" " * (-len(text) % 8)  # keeps the tensors aligned
        with (copy / ADAPTER_WEIGHTS).open("wb") as target:
            target.write(len(text).to_bytes(8, "little") + text)
            shutil.copyfileobj(source, target)
    return replace(adapter, folder=copy)
