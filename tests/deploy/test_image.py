"""The image's recipes. `make test-image` builds one; these tests need no container tools."""

import copy
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement

from ayaserver import settings
from image import install, pins, try_on_bases
from tests.deploy.chart import CHART, PROJECT, outside_data

BLUBBER = yaml.safe_load((PROJECT / "blubber.yaml").read_text())
DOCKERFILE = (PROJECT / "Dockerfile").read_text().replace("\\\n", "")
PYPROJECT = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def closed(schema):
    """Blubber's schema lets unknown keys pass, and Blubber does not."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if "allOf" in schema:
        # Each part would refuse the other's keys, so close only their union.
        for part in schema["allOf"]:
            part.pop("unevaluatedProperties", None)
    if "allOf" in schema or "properties" in schema:
        schema["unevaluatedProperties"] = False
    return schema


@pytest.fixture(scope="module")
def validator():
    schema = closed(json.loads(outside_data("blubber/config.schema.json").read_text()))
    del schema["$defs"]["v4.Common"]["unevaluatedProperties"]  # used only as a part of unions
    return jsonschema.Draft202012Validator(schema)


def test_blubber_accepts_the_file(validator):
    validator.validate(BLUBBER)


@pytest.mark.parametrize(
    "path", [[], ["runs"], ["variants", "test"], ["variants", "test", "builders", 0, "custom"]]
)
def test_an_unknown_blubber_key_is_refused(validator, path):
    place = config = copy.deepcopy(BLUBBER)
    for key in path:
        place = place[key]
    place["misspelt"] = True
    assert not validator.is_valid(config)


def test_blubber_and_the_dockerfile_make_the_same_image():
    production, test = (BLUBBER["variants"][name] for name in ("production", "test"))
    steps = [builder["custom"] for builder in production["builders"]]
    assert instructions("ARG") == [f"BASE_IMAGE={BLUBBER['base']}"]
    assert f'packages="{" ".join(BLUBBER["apt"]["packages"])}"' in DOCKERFILE
    assert [" ".join(step["command"]) for step in steps] == instructions("RUN")[1:]
    copied = [path for line in instructions("COPY") for path in line.split()[:-1]]
    assert [path for step in steps for path in step["requirements"]] == copied
    assert all((PROJECT / path).exists() for path in copied)
    variables = dict(word.split("=", 1) for word in shlex.split(instructions("ENV")[0]))
    assert BLUBBER["runs"]["environment"] == variables
    assert production["entrypoint"] == json.loads(instructions("ENTRYPOINT")[0])
    assert all(builder in test["builders"] for builder in production["builders"])


def test_the_user_is_a_number_so_that_kubernetes_can_tell_it_is_not_root():
    assert int(instructions("USER")[-1].partition(":")[0]) > 0


def test_the_image_pins_what_the_tests_ran_with():
    image = install.read_pins(PROJECT / "constraints/image.txt")
    tested = install.read_pins(PROJECT / "constraints/cpu.txt")
    assert pins.needed().keys() <= image.keys(), "Run: make image-pins"
    assert image.items() <= tested.items(), "Run: make image-pins"


def test_versions_agree():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == PYPROJECT["version"]
    vllm = BLUBBER["base"].rpartition(":v")[2]
    assert vllm in Requirement(PYPROJECT["optional-dependencies"]["vllm"][0]).specifier
    assert vllm in try_on_bases.BASES


def test_the_headers_are_looked_for_where_triton_looks(monkeypatch, tmp_path):
    def get_path(name, scheme="posix_local"):
        return str(tmp_path / scheme)

    monkeypatch.setattr(sysconfig, "get_path", get_path)
    with pytest.raises(SystemExit, match="Triton needs the headers"):
        install.check_compiler()
    (tmp_path / "posix_prefix").mkdir()
    (tmp_path / "posix_prefix/Python.h").touch()
    install.check_compiler()


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("lacking", [None, "gcc", "python3"])
def test_apt_runs_only_on_a_base_that_lacks_something(tmp_path, lacking):
    for name in ("gcc", "python3", "rm"):
        script(tmp_path / name, f"exit {int(name == lacking)}")
    script(tmp_path / "apt-get", 'echo "$@"')
    script(tmp_path / "certificates", "")
    command = re.sub(r"/etc/ssl/\S+", str(tmp_path / "certificates"), instructions("RUN")[0])
    printed = subprocess.check_output(["/bin/sh", "-c", command], env={"PATH": tmp_path}, text=True)
    assert printed.startswith("update") == bool(lacking)
    assert ("python3-pip" in printed) == (lacking == "python3")


@pytest.mark.parametrize("first", [[], ["model_server/model.py"]])
def test_entrypoint_sh_hands_its_flags_to_the_server(tmp_path, first):
    script(tmp_path / "ayaserver", 'printf "%s\\n" "$@"')
    flags = ["--model_name=a b.py", "--dtype=half"]
    command = ["/bin/sh", PROJECT / "image/entrypoint.sh", *first, *flags]
    assert subprocess.check_output(command, env={"PATH": tmp_path}, text=True).splitlines() == flags


@pytest.mark.vllm
def test_vllm_sh_is_ayaserver_only_for_serve(tmp_path):
    script(tmp_path / "python", f'exec {sys.executable} "$@"')
    Path(shutil.copy(PROJECT / "image/vllm.sh", tmp_path / "vllm")).chmod(0o755)

    def vllm(words):
        env = os.environ | {"PATH": str(tmp_path)}
        return subprocess.check_output(["/bin/sh", "-c", f"vllm {words}"], env=env, text=True)

    assert vllm("--version") == f"{metadata.version('vllm')}\n"
    assert "usage: ayaserver" in vllm("serve --help")


def test_the_image_listens_on_every_address():
    assert settings.parse([], BLUBBER["runs"]["environment"])[1].host == "0.0.0.0"


@pytest.mark.parametrize(
    ("name", "version"),
    # vLLM's ROCm image pins grpcio. The others are the oldest that vLLM and KServe allow.
    [("grpcio", "1.78.0"), ("pydantic", "2.12.0"), ("aiohttp", "3.13.4"), ("urllib3", "2.7.0")],
)
def test_what_kserve_brings_lets_the_base_keep_its_own(name, version):
    for package in ("kserve", "kubernetes", "grpcio-tools", "grpc-interceptor"):
        for need in map(Requirement, metadata.requires(package)):
            if need.name == name and (not need.marker or need.marker.evaluate({"extra": ""})):
                assert version in need.specifier, f"{package} needs {need}"


class TestInstallingOnABase:
    """Real pip, a base with a ROCm torch, and a folder of empty wheels in place of PyPI."""

    @pytest.fixture(scope="class")
    @staticmethod
    def run(tmp_path_factory):
        folder = tmp_path_factory.mktemp("image")
        venv.create(folder / "base")
        packages = next(folder.glob("base/lib/python*/site-packages"))
        (packages / "pip").symlink_to(metadata.distribution("pip").locate_file("pip"))
        # The base has a conflict of its own, which is not the build's fault.
        needs = {"user": ["kept==1", "old<1"]}
        for name, version in {
            "torch": "2.11.0+rocm7",
            "kept": "1",
            "old": "1",
            "user": "1",
        }.items():
            info = packages / f"{name}-{version}.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(describe(name, version, needs.get(name, ())))
        for name in ("torch", "kept", "old", "new"):
            for version in "234":
                write_wheel(folder, name, f"{version}.13" if name == "torch" else version)

        def run(prefix, *wanted):
            pins = {"torch": "2.13", "kept": "3", "old": "3", "new": "3"}
            code = f"install(environment(Path({str(prefix)!r})), {list(wanted)}, {pins})"
            offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
            result = subprocess.run(
                [folder / "base/bin/python", "-c", f"from image.install import *; {code}"],
                env=offline | {"PIP_CONFIG_FILE": os.devnull},
                cwd=PROJECT,
                capture_output=True,
                text=True,
            )
            return result, {path.stem for path in Path(prefix).rglob("*.dist-info")}

        return run

    def test_only_what_is_missing_or_too_old_is_added_at_its_pin(self, run, tmp_path):
        result, added = run(tmp_path, "torch>=2.10", "kept", "old>=2", "new")
        assert result.returncode == 0, result.stderr
        assert added == {"old-3", "new-3"}

    def test_replacing_torch_fails_the_build(self, run, tmp_path):
        result, added = run(tmp_path, "torch>=2.12", "new")
        assert result.returncode != 0
        assert "would replace the base image's torch 2.11.0+rocm7" in result.stderr
        assert not added

    def test_a_new_conflict_fails_the_build(self, run, tmp_path):
        result, _ = run(tmp_path, "kept>=2")
        assert result.returncode != 0
        assert "conflicts with the base image:\nuser 1 has requirement kept==1" in result.stderr


def describe(name, version, needs=()):
    lines = "".join(f"Requires-Dist: {need}\n" for need in needs)
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{lines}"


def write_wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", describe(name, version))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
