"""Masks cost more, and fail in other ways, with 256,000 tokens."""

import json
import lzma
import re
import time

import numpy as np
import pytest

from ayaserver.grammars.masks import fill_masks
from ayaserver.grammars.pool import Pool
from ayaserver.grammars.wire import Source
from tests.deploy.chart import outside_data
from tests.support import hostile_schemas as hostile

EOS = 255_001


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    packed = outside_data("cohere-vocabulary/tokenizer.json.xz").read_bytes()
    folder = tmp_path_factory.mktemp("cohere")
    (folder / "tokenizer.json").write_bytes(lzma.decompress(packed))
    pool = Pool(folder, 256_000, [EOS])
    yield pool
    pool.close()


def follow(pool, schema, sequences):
    """Take each sequence 16 tokens on, by its highest allowed ones. Return the failures."""
    states = [pool.open(Source(json.dumps(schema), True), (EOS,)) for _ in range(sequences)]
    masks, deadline = np.zeros((1, pool.words), np.int32), time.monotonic() + 200
    for state in states:
        while state.position < 16 and not state.failure:
            assert time.monotonic() < deadline
            pool.poll(seconds=0.01)
            if fill_masks([state], masks) == [1]:
                bits = np.unpackbits(masks[0].view(np.uint8), bitorder="little")
                if state.advance(int(np.flatnonzero(bits)[-1])):
                    break
        state.close()
    return {state.failure for state in states}


@pytest.mark.parametrize(
    ("name", "sequences"),
    [("DEEP", 1), ("DOUBLING", 1), ("LONG_PATTERN", 32), ("LATE_PATTERN", 4), ("MANY_PATTERNS", 1)],
)
def test_hostile_schemas_are_refused_by_their_cause(pool, name, sequences):
    for failure in follow(pool, getattr(hostile, name), sequences):
        assert re.search("too deeply|memory|CPU time|not ready after|too many", failure)


def test_600_optional_properties_work(pool):
    assert follow(pool, hostile.optional_properties(600), 2) == {None}


def test_text_that_is_not_nfc_can_be_forced(pool):
    assert follow(pool, {"const": "সম\u09df নেই, " * 20}, 1) == {None}
