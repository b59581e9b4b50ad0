"""Real clients against SmolLM2. `make test-clients` installs them, and runs this outside CI."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.normalizers import Replace, Sequence

from tests.support.server import running_server

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CLIENTS = Path(os.environ.get("CLIENTS", ROOT / ".venv/clients"))
AYA_TEMPLATE = ROOT.parent / "shared/data/chat-templates/aya-expanse-8b.jinja"
# Nothing leaves the machine: no download, no trace and no list of prices.
OFFLINE = dict.fromkeys(("HF_HUB_OFFLINE", "OPENAI_AGENTS_DISABLE_TRACING"), "1")
OFFLINE["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def folder():
    return snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors", "*.txt"]
    )


@pytest.fixture(scope="module")
def url(folder):
    with running_server(folder, "--dtype", "float32", "--max_model_len", 2048) as server:
        yield f"{server.url}/openai"
        assert "ignored_fields" not in server.log()


@pytest.fixture(scope="module")
def as_aya(folder, tmp_path_factory):
    """SmolLM2 with Aya's own template, whose markers its tokenizer reads as the model's own."""
    if not AYA_TEMPLATE.exists():
        pytest.skip("needs Aya's chat template, which is not part of this project")
    copy = tmp_path_factory.mktemp("as_aya")
    for name in ("config.json", "model.safetensors"):
        (copy / name).symlink_to(Path(folder, name))
    start, end = "<|START_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"
    text = Path(folder, "tokenizer.json").read_text()
    tokenizer = Tokenizer.from_str(text.replace("<|im_start|>", start).replace("<|im_end|>", end))
    roles = {"SYSTEM": "system\n", "USER": "user\n", "CHATBOT": "assistant\n"}
    tokenizer.normalizer = Sequence([Replace(f"<|{a}_TOKEN|>", b) for a, b in roles.items()])
    tokenizer.save(str(copy / "tokenizer.json"))
    config = {"bos_token": "<|endoftext|>", "eos_token": end}
    (copy / "tokenizer_config.json").write_text(json.dumps(config))
    (copy / "chat_template.jinja").write_text(AYA_TEMPLATE.read_text())
    (copy / "generation_config.json").write_text('{"temperature": 0}')
    with running_server(copy, "--dtype", "float32", "--max_model_len", 2048) as server:
        yield {
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "ANTHROPIC_BASE_URL": server.url,
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "none"),
        }
        assert "ignored_fields" not in server.log()
        assert set(re.findall(r" request .* status=(\d+)", server.log())) == {"200"}  # no retries


def run(program, *arguments, cwd=ROOT, env=None):
    ours = OFFLINE | {"OMP_NUM_THREADS": "1", "TRITON_INTERPRET": "0"} | (env or {})
    done = subprocess.run(
        [program if program == "node" else CLIENTS / "bin" / program, *arguments],
        cwd=cwd,
        env=os.environ | ours,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    "client", ["openai", "agents", "pydantic_ai", "langchain", "litellm", "anthropic", "vercel"]
)
def test_a_client_with_its_defaults(as_aya, client):
    if client == "vercel":
        script = ("--input-type=module", "--eval", (HERE / "vercel/use.js").read_text())
        printed = run("node", *script, cwd=CLIENTS / "vercel", env=as_aya)
    else:
        printed = run("python", HERE / "use_defaults.py", client, env=as_aya)
    seen = json.loads(printed.splitlines()[-1])
    print(f"\n{client}: {seen}", end="")
    assert "Paris" in seen["chat"] and seen["structured"] == "Paris"
    assert len(seen["stream"]) > 1 and "".join(seen["stream"]) == seen["chat"]
    assert set(seen["asked"]) == {"Paris"} and "snow" in seen["answer"]


def test_langchain(url):
    assert json.loads(run("python", HERE / "use_langchain.py", f"{url}/v1")) == {
        "whole": ["The capital of France is Paris.", 8],
        "streamed": ["The capital of France is Paris.", 8],
        "structured": "Paris",
        "batch": [" 4, 5, 6, 7, ", " 7, "],
    }


@pytest.mark.parametrize(
    ("client", "answer"),
    [("openai", "snow"), ("instructor", "Paris"), ("pydantic_ai", "Paris"), ("langchain", "snow")],
)
def test_a_tool_round_trip(url, client, answer):
    """SmolLM2's template knows no tools, so they are described, as for Aya."""
    printed = run("python", HERE / "use_tools.py", client, f"{url}/v1")
    seen = json.loads(printed.splitlines()[-1])
    print(f"\n{client}: {seen}", end="")
    assert seen["asked"] == ["Paris"] and answer in seen["answer"]


def evaluate(output, model, model_args):
    """Return the harness's scores, and the model's answer to each of its requests."""
    run(
        *("lm_eval", "--model", model, "--model_args", model_args, "--device", "cpu"),
        *("--include_path", HERE / "tasks", "--tasks", "facts_choose,facts_score,facts_generate"),
        *("--batch_size", "4", "--log_samples", "--output_path", output),
    )
    [report] = output.rglob("results_*.json")
    scores = {
        f"{task} {metric}": value
        for task, metrics in json.loads(report.read_text())["results"].items()
        for metric, value in metrics.items()
        if "," in metric and "stderr" not in metric
    }
    answers = [
        answer
        for samples in sorted(output.rglob("samples_*.jsonl"))
        for line in samples.read_text().splitlines()
        for [answer] in json.loads(line)["resps"]
    ]
    return scores, answers


def test_lm_evaluation_harness_scores_as_with_its_hf_backend(url, folder, tmp_path):
    expected, references = evaluate(tmp_path / "hf", "hf", f"pretrained={folder},dtype=float32")
    scores, answers = evaluate(
        tmp_path / "ours",
        "local-completions",
        f"model=tiny,base_url={url}/v1/completions,tokenizer={folder}",
    )
    for name, score in scores.items():
        print(f"\n{name}: {score:.5f}, and with hf {expected[name]:.5f}", end="")
    assert len(scores) == 5 and all(scores.values())
    assert scores == pytest.approx(expected, rel=1e-4)
    for answer, reference in zip(answers, references, strict=True):
        if isinstance(answer, str):
            assert answer == reference
        else:  # a log-probability, and whether the continuation is greedy
            assert float(answer[0]) == pytest.approx(float(reference[0]), abs=1e-3)
            assert answer[1] == reference[1]


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions"])
def test_guidellm(url, folder, tmp_path, route):
    report = tmp_path / "report.json"
    run(
        *("guidellm", "run", "--disable-progress"),
        *("--backend", f"kind=openai_http,target={url},request_format={route}"),
        *("--tokenizer", f"kind=huggingface_auto,model={folder}"),
        *("--data", "kind=synthetic_text,prompt_tokens=32,output_tokens=16"),
        *("--profile", "kind=concurrent,streams=4", "--constraint", "kind=max_requests,count=8"),
        *("--output", f"kind=json,path={report}"),
    )
    [benchmark] = json.loads(report.read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert not requests["errored"]
    assert [request["output_tokens"] for request in requests["successful"]] == [16] * 8
