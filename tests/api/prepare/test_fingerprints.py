from pathlib import Path

from ayaserver.api.prepare.fingerprints import fingerprints
from ayaserver.models.adapters import OWN_ADAPTER, Adapter
from ayaserver.settings import Settings
from tests.support.front import described


def adapter(name, fingerprint):
    return Adapter(name, Path(name), 8, (), False, fingerprint=fingerprint)


def of(name="model", checkpoint=None, **settings):
    return fingerprints(Settings(**settings), described(**checkpoint or {}))[name]


def test_it_follows_what_answers(tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ messages }}")
    found = [
        of(),
        of(checkpoint={"fingerprint": "other"}),
        of(quantization="int8"),
        of(quantization="nf4"),
        of(kv_cache_dtype="fp8"),
        of(kv_cache_dtype="int8"),
        of(vllm_args=("--hf-overrides", '{"rope_theta": 1}')),
        of(vllm_args=("--hf_overrides.rope_theta=2", "--block-size", "16")),
        of(reasoning_parser="auto"),
        of(tool_call_parser="hermes"),
        of(chat_template=str(tmp_path / "chat.jinja")),
        of(default_chat_template_kwargs={"enable_thinking": False}),
        of(checkpoint={"adapters": (adapter(OWN_ADAPTER, "a"),)}),
        of("legal", {"adapters": (adapter("legal", "b"),)}),
        of("legal", {"adapters": (adapter("legal", "c"),)}),
    ]
    assert len(set(found)) == len(found)


def test_it_stays_as_stored_batch_results_have_it():
    assert of() == "fp_3d62e79c6af6d4f9"


def test_it_does_not_follow_names_places_or_speed():
    moved = {"folder": Path("elsewhere"), "adapters": (adapter("legal", "a"),)}
    assert of("b", moved, model_name="a", model_aliases=("b",), max_num_seqs=1) == of()
    assert of(vllm_args=("--block-size", "16")) == of()
    saved = {"quantization": "fp8"}
    assert of(checkpoint=saved, quantization="fp8") == of(checkpoint=saved)
