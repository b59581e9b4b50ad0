import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from ayaserver.commands import compare as command
from ayaserver.engine.comparing import passages_of
from ayaserver.engine.starting import speculation
from ayaserver.errors import StartupError
from ayaserver.hardware.cards import named
from ayaserver.settings import parse
from tests.support.checkpoints import make_tokenizer, reference_logprobs
from tests.support.planning import AYA_32B, describe

TEXT = "Der schnelle Fuchs.\nसमय अनमोल है।\n" * 3


def compare(*words):
    return command.run(parse(["compare", *map(str, words)], {})[1])


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "my [de] text.txt").write_text(TEXT, encoding="utf-8")
    return path


def test_the_figures_are_those_of_transformers(tiny, tmp_path, text, capsys):
    other = shutil.copytree(tiny("llama"), tmp_path / "other")
    tensors = load_file(other / "model.safetensors")
    for name in ("lm_head.weight", "model.layers.1.mlp.up_proj.weight"):
        tensors[name] = tensors[name].mul(16).round() / 16
    save_file(tensors, other / "model.safetensors")
    saved_on_windows = tmp_path / "windows.txt"
    saved_on_windows.write_text(TEXT, encoding="utf-16", newline="\r\n")

    flags = "--texts", text, saved_on_windows, "--max_model_len", 140, "--json"
    assert compare("--model_dir", tiny("llama"), "--against", other, *flags) == 0
    found, again = json.loads(capsys.readouterr().out)["texts"]

    bos, *ids = make_tokenizer().encode(TEXT)
    passages = [bos, *ids[:139]], [bos, *ids[139:]]
    p, q = (
        torch.cat([reference_logprobs(folder, passage)[:-1] for passage in passages])
        for folder in (tiny("llama"), other)
    )
    expected = {
        "tokens": len(ids),
        "perplexity": p[range(len(ids)), ids].mean().neg().exp().item(),
        "compared_perplexity": q[range(len(ids)), ids].mean().neg().exp().item(),
        "kl_divergence": (p.exp() * (p - q)).sum(1).mean().item(),
        "same_top_token": (p.argmax(1) == q.argmax(1)).float().mean().item(),
    }
    assert 0 < expected["same_top_token"] < 1
    assert (found.pop("name"), again.pop("name")) == (str(text), str(saved_on_windows))
    assert found == pytest.approx(expected, rel=1e-3)
    assert again == found


def test_the_table_has_a_line_for_each_text(tiny, text, capsys, monkeypatch):
    monkeypatch.setattr(speculation, "Speculator", lambda *_: pytest.fail("nothing is generated"))
    compare("--model_dir", tiny(), "--quantization", "fp8", "--texts", text)
    titles, line = capsys.readouterr().out.splitlines()
    assert "With fp8" in titles
    assert 0 < float(line.strip().removeprefix(str(text)).split()[3]) < 0.02


@pytest.mark.parametrize("bos", [None, 0])
@pytest.mark.parametrize("count", [2, 4, 5, 7, 8])
def test_every_token_but_the_first_is_scored_once(count, bos):
    passages = passages_of(list(range(count)), 4, bos)
    assert [token for passage in passages for token in passage[1:]] == list(range(1, count))
    assert all(2 <= len(passage) <= 4 for passage in passages)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b" \n", "too little text"),
        (b"caf\xe9", "UTF-8.* byte 3"),
        ("Merhaba".encode("utf-16-le"), "NUL characters"),
    ],
)
def test_a_bad_text_is_named(tiny, tmp_path, text, content, message):
    if content:
        (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(StartupError, match=rf"bad\.txt .*{message}"):
        compare("--model_dir", tiny(), "-q", "int8", "--texts", text, tmp_path / "bad.txt")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quantization int8", "needs --texts"),
        ("--texts a", "either --quantization or --against"),
        ("--texts a --against b --quantization nf4", "either --quantization or --against"),
        ("--texts a --against b --cpu-offload-gb 4", "Unknown flag"),
    ],
)
def test_flags_that_do_not_say_what_to_compare_are_refused(flags, message):
    with pytest.raises(StartupError, match=message):
        compare(*flags.split())


def test_models_that_cannot_be_compared_are_refused_before_either_loads(
    tiny, tmp_path, text, monkeypatch
):
    monkeypatch.delattr(command.comparing, "start_scorer")
    other = shutil.copytree(tiny(), tmp_path / "other")
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["Fuchs"])
    tokenizer.save_pretrained(other)
    with pytest.raises(StartupError, match="another tokenizer"):
        compare("--model_dir", tiny(), "--against", other, "--texts", text)
    with pytest.raises(StartupError, match="--against org/name is not a folder"):
        compare("--model_dir", tiny(), "--against", "org/name", "--texts", text)
    with pytest.raises(StartupError, match="saved as GPTQ"):
        compare("--model_dir", tiny(), "--quantization", "gptq", "--texts", text)


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_line_endings_do_not_matter(tmp_path, ending):
    (path := tmp_path / "text").write_text(TEXT, encoding="utf-8-sig", newline=ending)
    assert command._read(str(path)) == TEXT


def test_a_misfit_is_offered_only_flags_that_help_compare(tiny, text, monkeypatch):
    monkeypatch.setattr(command, "detect", lambda: named("mi210"))
    monkeypatch.setattr(command, "open_checkpoint", lambda _: describe(AYA_32B))
    monkeypatch.setattr(command, "_tokenize", lambda *_: [[[1, 2]]])
    with pytest.raises(StartupError, match="this is the first") as refusal:
        compare("--model_dir", tiny(), "--quantization", "int8", "--texts", text)
    offered = set(re.findall(r"--\w+|4-bit", str(refusal.value)))
    assert offered == {"--gpu_memory_utilization", "--device_map"}


ARTICLE = """The river rises in the northern hills and runs for about two hundred kilometres before
it reaches the sea. Its upper valley was settled in the twelfth century by farmers, who built mills
along its banks and traded wool with the towns on the coast. A canal was opened in 1794 to avoid the
rapids below the old bridge, but the railway took most of its traffic within fifty years. Floods in
1927 and 1953 destroyed much of the lower town, after which the banks were raised and a barrier was
built near the mouth. Today the valley is known for its orchards, and salmon have returned to the
river since the last of the tanneries closed."""


@pytest.mark.slow
def test_an_int8_cache_costs_a_real_model_little(tmp_path, capsys):
    (path := tmp_path / "article.txt").write_text(ARTICLE)
    model = "--model_id", "HuggingFaceTB/SmolLM2-135M-Instruct", "--dtype", "float32"
    assert compare(*model, "--kv_cache_dtype", "int8", "--texts", path, "--json") == 0
    [found] = json.loads(capsys.readouterr().out)["texts"]
    assert 0 < found["kl_divergence"] <= 0.001
