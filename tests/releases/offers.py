"""What the recording script and the tests share."""

import re
import subprocess
import sys

PROMPT = [(7 * index * index + 3) % 259 for index in range(70)]  # it crosses a KV block


def run_ayaserver(*words):
    """The standard output of a command that must succeed."""
    command = [sys.executable, "-m", "ayaserver", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def model_flags(release):
    """Those of the stored report and batch results. The fingerprint covers the last three."""
    return [
        *(
            "--model_dir",
            release / "nf4",
            "--model_name=tiny",
            "--dtype=float32",
            "--device_map=cpu",
        ),
        *("--kv_cache_dtype=int8", '--override_generation_config={"temperature": 0.3}'),
        "--reasoning_parser=think",
    ]


def metric_names(page):
    """Our metrics on a /metrics page, each with its type and then its labels."""
    listed = {}
    for name, kind in re.findall(r"^# TYPE ((?:vllm:|ayaserver_)\w+) (\w+)", page, re.MULTILINE):
        sample = re.search(rf"^{name}(_bucket)?{{.*", page, re.MULTILINE)
        listed[name] = [kind, *re.findall(r'(\w+)="', sample[0] if sample else "")]
    return listed


def chart_values(schema, node=None, path=""):
    """The path of each value that a chart's schema names, and `path=word` for each choice."""
    node = schema if node is None else node
    if "$ref" in node:
        node = schema["definitions"][node["$ref"].rpartition("/")[2]] | node
    if "enum" in node:
        yield from (f"{path}={word}" for word in node["enum"])
    elif isinstance(node.get("items"), dict):
        yield from chart_values(schema, node["items"], path)
    elif "properties" not in node:
        yield path
    for name, child in node.get("properties", {}).items():
        yield from chart_values(schema, child, f"{path}.{name}".lstrip("."))
