"""Tells models apart by samples of their tensors, wherever they lie and however they are sharded.

Users store fingerprints with their batch results, so the method must not change.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ayaserver.checkpoint.chat_template import NAMED_TEMPLATES, TOKENIZER_FILES
from ayaserver.checkpoint.shards import READ_THREADS, Headers, read_spans
from ayaserver.models.config import Config
from ayaserver.units import MIB

SAMPLED_BYTES = 32 * MIB  # of all the tensors together
SAMPLES = 4  # of each tensor, from its first byte to its last
_PROVENANCE = ("_name_or_path", "transformers_version", "base_model_name_or_path", "peft_version")


def fingerprint(config: Config, tensors: Headers) -> str:
    """Training moves nearly every value of a tensor that it touches, so any sample shows it."""
    share = SAMPLED_BYTES // max(len(tensors), 1) // SAMPLES

    def sampled(name: str) -> bytes:
        shard, tensor = tensors[name]
        spans = [(0, tensor.nbytes)]
        if tensor.nbytes > SAMPLES * share:
            spans = [((tensor.nbytes - share) * n // (SAMPLES - 1), share) for n in range(SAMPLES)]
        title = json.dumps([name, tensor.dtype, tensor.shape]).encode()
        return hashlib.sha256(b"".join([title, *read_spans(shard, tensor, spans)])).digest()

    stated = {key: value for key, value in config.items() if key not in _PROVENANCE}
    with ThreadPoolExecutor(READ_THREADS) as pool:
        parts = [json.dumps(stated, sort_keys=True).encode(), *pool.map(sampled, sorted(tensors))]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def text_facts(tokenizer_folder: Path, eos_token_ids: tuple[int, ...]) -> Config:
    """What turns text into tokens and ends an answer. Publishers mend it without new weights."""
    paths = [tokenizer_folder / name for name in TOKENIZER_FILES]
    paths += tokenizer_folder.glob(f"{NAMED_TEMPLATES}*.jinja")
    files = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in paths if p.is_file()}
    return {"tokenizer_files": files, "eos_token_id": sorted(eos_token_ids)}
