import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ayaserver.errors import StartupError
from ayaserver.settings import parse


def write_input(folder, count, model="tiny"):
    body = {"model": model, "temperature": 0, "max_tokens": 12, "ignore_eos": True}
    lines = [
        json.dumps(
            {"custom_id": f"r{i}", "url": "/v1/completions", "body": body | {"prompt": str(i)}}
        )
        for i in range(count)
    ]
    lines[1:1] = ["", "oops", json.dumps({"custom_id": "hot", "body": body | {"temperature": 9}})]
    (folder / "in").write_text("\n".join(lines))


def start(folder, *flags):
    files = ("--input", folder / "in", "--output", folder / "out")
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = map(str, (sys.executable, "-m", "ayaserver", "batch", *files, *flags))
    return subprocess.Popen([*command], env=env, stderr=subprocess.PIPE, text=True)


def finish(folder, count, *flags):
    """Run to the end, and return the texts by custom_id."""
    process = start(folder, *flags)
    log = process.communicate()[1]
    assert process.returncode == 0, log
    results = [json.loads(line) for line in (folder / "out").read_text().splitlines()]
    by_id = {result["custom_id"]: result for result in results}
    assert len(results) == len(by_id) == count + 2
    assert (by_id[None]["error"]["line"], by_id[None]["response"]) == (3, None)
    assert by_id["hot"]["error"]["message"].startswith("Line 4: ")
    assert by_id["hot"]["response"]["status_code"] == 400
    return [by_id[f"r{i}"]["response"]["body"]["choices"][0]["text"] for i in range(count)]


def test_a_killed_run_loses_and_repeats_nothing(api, tmp_path):
    write_input(tmp_path, 80)
    flags, output = ("--url", api.server.url, "--api_key", "sesame"), tmp_path / "out"
    refusals = api.metric("ayaserver_requests_total", status="429")
    process = start(tmp_path, *flags)
    api.wait_for(lambda: output.exists() and output.read_text().count("\n") > 10)
    process.kill()
    process.communicate()
    texts = finish(tmp_path, 80, *flags)
    assert api.metric("ayaserver_requests_total", status="429") > refusals
    alone = api.choice(prompt="79", temperature=0, max_tokens=12, ignore_eos=True)
    assert texts[79] == alone["text"]
    api.wait_until_idle()


@pytest.mark.only_on("torch")
def test_a_server_answers_each_format_under_its_fingerprint(api, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    bodies = {"/chat/completions": chat, "/v1/messages": chat}
    bodies["/v1/responses"] = {"input": "Hi", "max_output_tokens": 16}
    lines = [
        {"custom_id": url + model, "url": url, "body": body | {"model": model}}
        for url, body in bodies.items()
        for model in ("tiny", "absent")
    ]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    for _ in range(2):
        process = start(tmp_path, "--url", api.server.url, "--api_key", "sesame")
        log = process.communicate()[1]
        assert process.returncode == 0 and "WARNING" not in log, log
    results = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    statuses = {result["custom_id"]: result["response"]["status_code"] for result in results}
    assert [statuses[line["custom_id"]] for line in lines] == [200, 404] * 3
    assert "done_before=6" in log


@pytest.mark.only_on("torch")
def test_it_loads_a_model_itself_but_not_when_all_is_done(api, api_checkpoint, tmp_path):
    write_input(tmp_path, 20, model=api_checkpoint.name)
    flags = ("--dtype", "float32", "--max_num_seqs", 4, "--kv_cache_tokens", 8192)
    texts = finish(tmp_path, 20, "--model_dir", api_checkpoint, *flags)
    assert texts[7] == api.choice(prompt="7", temperature=0, max_tokens=12, ignore_eos=True)["text"]
    saved = (tmp_path / "out").read_bytes()
    no_load = ("--device_map", "/no/such/map")  # no engine could start with this
    assert finish(tmp_path, 20, "--model_dir", api_checkpoint, *flags, *no_load) == texts
    absent = start(tmp_path, "--model_dir", tmp_path / "absent")
    assert ("does not exist" in absent.communicate()[1], absent.returncode) == (True, 1)
    assert (tmp_path / "out").read_bytes() == saved


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--input a", "needs --input and --output"),
        ("--input a --output ./a", "the same file"),
        ("--input a --output b --url localhost:8080", "http://"),
        ("--input a --output b --url http://localhost --what", "Unknown flag"),
    ],
)
def test_bad_flags_are_refused(flags, said):
    with pytest.raises(StartupError, match=said):
        parse(["batch", *flags.split()], {})


def test_the_manuals_job_is_a_valid_command():
    page = (Path(__file__).parents[2] / "docs/batch.md").read_text()
    job = yaml.safe_load(page.split("```yaml")[1].split("```")[0])
    [container] = job["spec"]["template"]["spec"]["containers"]
    command, settings = parse(container["args"], {})
    assert command == "batch"
    assert settings.output.startswith(container["volumeMounts"][0]["mountPath"])
