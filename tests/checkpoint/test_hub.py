"""The real Hub client, in a process of its own, against a small Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.support.adapters import make_adapter
from tests.support.checkpoints import make_checkpoint

COMMITS = {"main": "a" * 40, "v2": "b" * 40}
SCRIPT = """
import json, sys
from ayaserver import logs, progress
from ayaserver.errors import StartupError
from ayaserver.checkpoint import checkpoint
from ayaserver.settings import Settings
logs.configure("text")
progress.LINE_SECONDS = 0.05
flags = {"model_id": "org/model"} | json.loads(sys.argv[1])
need_weights = flags.pop("need_weights", True)
try:
    found = checkpoint.open_checkpoint(Settings(**flags), need_weights=need_weights)
except StartupError as error:
    sys.exit(f"refused: {error}")
print(found.folder.name, found.tokenizer_folder.name, len(found.shards))
for adapter in found.adapters:
    print(adapter.folder.name, adapter.chat_template)
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, words = self.server, unquote(self.path.partition("?")[0]).split("/")
        if hub.failures and words[-1] == "config.json":
            hub.failures -= 1
            return self.reply(503)
        if words[1:3] == ["api", "models"]:
            if hub.lists_nothing:
                return self.reply(403)
            sizes = {name: len(data) for name, data in hub.files.items()} | hub.claimed_sizes
            if words[5:6] == ["tree"]:
                tree = [{"type": "file", "path": n, "size": s, "oid": n} for n, s in sizes.items()]
                return self.reply(200, json.dumps(tree).encode())
            siblings = [{"rfilename": name, "size": size} for name, size in sizes.items()]
            info = {"id": "org/model", "sha": words[-1], "siblings": siblings}
            return self.reply(200, json.dumps(info).encode())
        if words[1:4] != ["org", "model", "resolve"]:
            return self.reply(404, X_Error_Code="RepoNotFound")
        commit, name = COMMITS.get(words[4], words[4]), "/".join(words[5:])
        if hub.gated and self.headers["Authorization"] != "Bearer hf_right":
            return self.reply(401, X_Error_Code="GatedRepo")
        if commit not in COMMITS.values():
            return self.reply(404, X_Error_Code="RevisionNotFound")
        if name not in hub.files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        if self.command == "GET":
            hub.fetched.add(name)
            time.sleep(0.1 * name.endswith(".safetensors"))  # long enough for a line of progress
        digest = hashlib.sha1(hub.files[name]).hexdigest()
        return self.reply(200, hub.files[name], ETag=digest, X_Repo_Commit=commit)

    do_HEAD = do_GET

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp("hub"), shard_size="3MB")
    # The client takes names as patterns, in which brackets mean something.
    named_template = {"additional_chat_templates/tool_use[1].jinja": b"{{ tools }}"}
    return {path.name: path.read_bytes() for path in folder.iterdir()} | named_template


@pytest.fixture
def hub(files, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    unwanted = ["pytorch_model.bin", "consolidated.safetensors", "modeling.py", "README.md"]
    server.files = files | dict.fromkeys(unwanted, b"unwanted")
    server.fetched, server.claimed_sizes, server.gated = set(), {}, False
    server.failures, server.lists_nothing = 0, False

    def open_model(env=None, **flags):
        own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own |= {"HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        own["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        command = [sys.executable, "-c", SCRIPT, json.dumps(flags)]
        child = subprocess.run(command, env=own | (env or {}), capture_output=True)
        assert b"Traceback" not in child.stderr, child.stderr.decode()
        return (child.stderr + child.stdout).decode()

    server.open_model = open_model
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_only_what_serving_reads_is_fetched_and_only_once(hub, files):
    output = hub.open_model()
    assert hub.fetched == set(files)
    assert "downloading mib_done=" in output
    assert "\r" not in output
    result = output.splitlines()[-1]
    assert result.endswith(f" {sum(name.endswith('.safetensors') for name in files)}")

    hub.fetched.clear()
    assert hub.open_model().splitlines()[-1] == result
    assert hub.open_model(env={"HF_HUB_OFFLINE": "1"}).splitlines()[-1] == result
    assert not hub.fetched


def test_planning_fetches_only_the_config(hub):
    assert "refused" not in hub.open_model(need_weights=False)
    assert hub.fetched == {"config.json"}


def test_revisions_and_dummy_weights(hub):
    output = hub.open_model(tokenizer_revision="v2", load_format="dummy")
    assert f"{COMMITS['main']} {COMMITS['v2']} 0" in output
    assert not any("safetensors" in name for name in hub.fetched)
    assert "no revision 'v3'" in hub.open_model(model_revision="v3")


def test_a_gated_model_needs_the_right_token(hub):
    hub.gated = True
    assert "gated model, and no token is set" in hub.open_model()
    assert "the token has no access" in hub.open_model(env={"HF_TOKEN": "hf_wrong"})
    assert "refused" not in hub.open_model(env={"HF_TOKEN": "hf_right"}, need_weights=False)


@pytest.mark.parametrize(
    ("removed", "cause"),
    [
        ("tokenizer.json", "tokenizer.json is missing"),
        ("model.safetensors.index.json", "pytorch_model.bin"),
        ("config.json", "no config.json"),
    ],
)
def test_an_unusable_model_is_refused_before_its_weights_are_fetched(hub, removed, cause):
    del hub.files[removed]
    assert cause in hub.open_model()
    assert not any(name.endswith(".safetensors") for name in hub.fetched)


def test_an_adapter_is_seen_before_the_weights_are_fetched(hub):
    config = b'{"peft_type": "LORA", "use_dora": true}'
    hub.files |= {"adapter_config.json": config, "adapter_model.safetensors": b"0"}
    assert "DoRA" in hub.open_model(need_weights=False)
    assert not any(name.endswith(".safetensors") for name in hub.fetched)
    assert "DoRA" in hub.open_model(lora_modules=[["a", "org/model"]])
    assert [name for name in hub.fetched if "safetensors" in name] == ["adapter_model.safetensors"]
    del hub.files["config.json"]
    assert "holds a LoRA adapter" in hub.open_model(model_revision="v2")


def test_too_little_disk_is_found_before_the_download(hub):
    hub.claimed_sizes = {name: 2**60 for name in hub.files if name.startswith("model-00001")}
    assert "Not enough disk space" in hub.open_model()
    assert not any(name.endswith(".safetensors") for name in hub.fetched)


def test_a_wrong_name_or_no_network_is_explained(hub):
    assert "org/other was not found" in hub.open_model(model_id="org/other")
    assert "use --model_dir" in hub.open_model(model_id="/mnt/models/aya")
    assert "Cannot download org/model" in hub.open_model(env={"HF_HUB_OFFLINE": "1"})


def test_an_adapter_is_pinned_to_a_revision_and_brings_its_template(hub, tiny, tmp_path):
    adapter = make_adapter(tiny(), tmp_path / "adapter")
    hub.files = {path.name: path.read_bytes() for path in adapter.iterdir()}
    hub.files["chat_template.jinja"] = b"its own"
    base = {"model_id": None, "model_dir": str(tiny())}
    assert f"{COMMITS['v2']} its own" in hub.open_model(
        **base, lora_modules=[["a", "org/model@v2"]]
    )
    assert "no revision 'v3'" in hub.open_model(**base, lora_modules=[["a", "org/model@v3"]])


def test_a_password_in_the_endpoint_is_never_shown(hub):
    def shown(password):
        return hub.open_model({"HF_ENDPOINT": f"http://me:{password}@127.0.0.1:{hub.server_port}"})

    assert "percent-encoded" in (malformed := shown("secret/secret"))
    hub.failures, hub.lists_nothing = 2, True
    output = shown("secret")
    assert "Retrying" in output and "no list of files" in output
    assert "secret" not in malformed + output
