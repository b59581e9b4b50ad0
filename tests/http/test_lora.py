"""Adapters as a client sees them, on both backends."""

import shutil

import pytest

from tests.support.adapters import make_adapter, merged
from tests.support.api import Api
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.server import running_server
from tests.support.vllm import ON_CARD, VLLM_ENV, VLLM_FLAGS

PROMPT = list(range(10, 150))

# On a card, vLLM's kernels for adapters take only 16 bits.
DTYPE, TOLERANCE = ("float16", 0.03) if ON_CARD else ("float32", 1e-3)


def serving(backend, folder, *flags):
    choice, env = (VLLM_FLAGS, VLLM_ENV) if backend == "vllm" else ((), None)
    sizes = f"--dtype={DTYPE}", "--kv_cache_tokens=8192"
    return running_server(folder, *choice, *sizes, *flags, env=env)


def best_logprob(folder):
    return pytest.approx(float(reference_logprobs(folder, PROMPT)[-1].max()), abs=TOLERANCE)


@pytest.fixture(scope="module")
def served(shared_backend, tmp_path_factory):
    """A client, and the merged weights by name. The model has an adapter beside its weights."""
    root = tmp_path_factory.mktemp("lora")
    base = make_checkpoint(root / "base")
    own = make_adapter(base, root / "own", target_modules=["q_proj", "down_proj"])
    legal = make_adapter(base, root / "legal", seed=1, r=4, use_rslora=True)
    shutil.copytree(own, base, dirs_exist_ok=True)
    lora = "--model_name=aya", "--enable-lora", "--lora-modules", f"team/legal={legal}"
    with serving(shared_backend, base, *lora) as server:
        yield Api(server), {"aya": merged(own), "team/legal": merged(legal)}


def test_each_name_answers_with_its_adapter_and_its_own_prefixes(served):
    api, folders = served
    for name, folder in folders.items():
        body = {"model": name, "prompt": PROMPT, "max_tokens": 1, "temperature": 0, "logprobs": 1}
        first, again = (api.http.post("/v1/completions", json=body).json() for _ in range(2))
        cached = [r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in (first, again)]
        assert (first["model"], cached) == (name, [0, 128])
        (found,) = again["choices"][0]["logprobs"]["token_logprobs"]
        assert found == best_logprob(folder)


@pytest.mark.only_on("vllm")
def test_the_base_model_answers_beside_an_adapters_request(shared_backend, tiny, tmp_path):
    legal = make_adapter(tiny(), tmp_path / "legal")
    lora = "--enable-lora", "--max-loras=1", "--lora-modules", f"legal={legal}"
    with serving(shared_backend, tiny(), *lora) as server:
        api = Api(server)
        with api.unread(model="legal", prompt=".", max_tokens=500, ignore_eos=True, n=8):
            api.wait_for(lambda: api.metric("vllm:num_requests_running"))
            choice = api.choice(prompt=PROMPT, max_tokens=1, temperature=0, logprobs=1)
            assert api.metric("vllm:num_requests_running")
    assert choice["logprobs"]["token_logprobs"] == [best_logprob(tiny())]
    assert choice["logprobs"]["token_logprobs"] != [best_logprob(merged(legal))]


def test_they_are_listed_and_take_kserves_route(served):
    http = served[0].http
    listed = http.get("/openai/v1/models").json()["data"]
    assert [(m["id"], m.get("parent")) for m in listed] == [("aya", None), ("team/legal", "aya")]
    assert http.get("/v1/models/team/legal").json()["ready"]
    body = {"prompt": "Hello", "max_tokens": 12, "temperature": 0}
    text = http.post("/v1/completions", json=body | {"model": "team/legal"}).json()["choices"][0]
    path = "/v1/models/team/legal:predict"
    assert http.post(path, json=body).json() == {
        "model_name": "team/legal",
        "response": "Hello" + text["text"],
    }
    assert http.post(path, json=body | {"model": "aya"}).status_code == 400
    refused = http.post("/v1/completions", json=body | {"model": "legal"})
    assert (refused.status_code, "team/legal" in refused.text) == (404, True)
