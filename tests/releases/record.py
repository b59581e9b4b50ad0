"""Records what a release offers and what it writes, for this folder's tests to hold later code to.

Make a folder here that is named after the version. Put in it a values.yaml, a keys.txt and a
requests.jsonl for `batch`, which use what the release newly accepts. Then, with the release
unpacked in FOLDER, run this from the project's root:

    PYTHONPATH=FOLDER/server .venv/bin/python -m tests.releases.record VERSION COMMIT

Last, add newly documented names and arguments to python-names.yaml.
"""

import json
import re
import sys
import tempfile
from collections import UserDict, defaultdict
from contextlib import suppress
from pathlib import Path

import httpx
import torch
import yaml
from fastapi import FastAPI

from ayaserver.api.http.routes import install
from ayaserver.api.service import Service
from ayaserver.settings import Settings, fields, other_servers
from tests.deploy.chart import CHART
from tests.releases.offers import PROMPT, chart_values, metric_names, model_flags, run_ayaserver
from tests.support.checkpoints import make_checkpoint
from tests.support.server import running_server

# 96 columns end inside an NF4 block.
SHAPES = {"hidden_size": 32, "intermediate_size": 96, "num_attention_heads": 2}
SHAPES |= {"num_key_value_heads": 1, "initializer_range": 0.2}


def list_flags():
    """For each command, its flags, and `flag=value` for each word that a flag chooses from."""
    words = sorted(set(re.findall(r"\w+", Path(fields.__file__).read_text().lower())))
    listed = defaultdict(list)
    for command in fields.COMMANDS:
        flags = fields.flags_of(command)
        listed[command] += flags
        listed[command] += [
            other for other, name in other_servers.OTHER_NAMES.items() if name in flags
        ]
    others = [other for other in other_servers.OTHER_NAMES if other not in listed["serve"]]
    listed["serve"] += [*others, *other_servers.NO_EFFECT, "task"]
    for name, flag in fields.flags_of("serve").items():
        for word in words if flag.read.__qualname__.startswith("choice") else ():
            with suppress(ValueError):
                flag.read(word)
                listed["serve"].append(f"{name}={word}")
    return dict(listed)


def list_variables():
    """Other servers' variables. Each flag also has one of its own."""
    asked = []

    class Environment(UserDict):
        def get(self, name, default=None):
            asked.append(name)
            return default

    list(other_servers.foreign_variables(Environment(), print))
    return asked


def list_routes(http):
    app = FastAPI(openapi_url=None)
    install(app, Service(Settings()))
    routes = {(m, route.path_format) for route in app.routes for m in route.methods - {"HEAD"}}
    kserve = http.get("/openapi.json").json()["paths"]
    routes |= {(method.upper(), path) for path in kserve for method in kserve[path]}
    return sorted({f"{m} {path.replace('{model_name}', '{name}')}" for m, path in routes})


def record_commands(folder):
    """What users keep of the output of `plan`, `verify` and `batch`."""
    model = model_flags(folder)
    device_map = json.loads(run_ayaserver("plan", *model, "--json"))["device_map"]
    (folder / "device-map.json").write_text(json.dumps(device_map, indent=2) + "\n")
    (folder / "report.json").write_text(run_ayaserver("verify", *model, "--seconds=0", "--json"))
    files = "--input", folder / "requests.jsonl", "--output", folder / "results.jsonl"
    run_ayaserver("batch", *model, *files)


def main(version, commit):
    folder = Path(__file__).parent / version

    def write(part, content, flow):
        text = yaml.safe_dump(content, sort_keys=False, default_flow_style=flow, width=100)
        header = f"# Written by tests/releases/record.py from commit {commit}. Never edit it.\n"
        (folder / f"{part}.yaml").write_text(header + text)

    scores = {}
    for quantization in ("int8", "fp8", "nf4"):
        with tempfile.TemporaryDirectory() as original:
            make_checkpoint(original, dtype=torch.float16, **SHAPES)
            flags = ["--quantization", quantization, "--output_dir", folder / quantization]
            run_ayaserver("quantize", "--model_dir", original, *flags)
        with running_server(folder / quantization, "--dtype", "float32") as server:
            http = httpx.Client(base_url=server.url, timeout=120, trust_env=False)
            body = {"model": "tiny", "prompt": PROMPT, "max_tokens": 1, "echo": True, "logprobs": 0}
            [choice] = http.post("/v1/completions", json=body).json()["choices"]
            scores[quantization] = [round(x, 6) for x in choice["logprobs"]["token_logprobs"][1:-1]]
            routes, metrics = list_routes(http), metric_names(http.get("/metrics").text)
    write("logprobs", scores, None)
    record_commands(folder)

    schema = json.loads((CHART / "values.schema.json").read_text())
    offers = {"flags": list_flags(), "variables": list_variables(), "routes": routes}
    write("offers", offers | {"metrics": metrics, "chart": list(chart_values(schema))}, None)


if __name__ == "__main__":
    main(*sys.argv[1:])
