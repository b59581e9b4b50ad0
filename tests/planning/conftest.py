import pytest

from ayaserver.backends.vllm import rules


@pytest.fixture(autouse=True)
def vllm_with_every_format(monkeypatch):
    """So that no plan depends on the version that is installed."""
    monkeypatch.setattr(rules, "installed", lambda: rules.Release(has_bitsandbytes=True))
