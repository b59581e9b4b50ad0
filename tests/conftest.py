import functools
import os

import pytest
import torch
from hypothesis import settings

# Triton reads this when it is first imported, which transformers may cause.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Return the folder of a family's tiny checkpoint. It is shared: copy it to change it."""
    from tests.support.checkpoints import make_checkpoint

    @functools.cache
    def folder(family="cohere"):
        return make_checkpoint(tmp_path_factory.mktemp(family), family)

    return folder
