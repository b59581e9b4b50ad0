"""Installed outside the checkout, the package serves. Its dependencies are borrowed from here."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest

from tests.support.server import running_server

ROOT = Path(__file__).parents[2]
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_project(to):
    shutil.copytree(ROOT / "server", to / "server", ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, to)


def as_wheel(project):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)  # by way of the sdist
    [wheel] = project.glob("dist/*.whl")
    return wheel


def as_git_url(project):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]):
        run("git", *identity, *arguments, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_serves(package, tiny, tmp_path):
    project, home = tmp_path / "project", tmp_path / "venv"
    copy_project(project)
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    # Python does not follow the .pth files of a folder added this way, so the checkout stays out.
    [packages] = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", package(project), cwd=home)
    shutil.rmtree(project)

    where = run(python, "-c", "import ayaserver; print(ayaserver.__file__)", cwd=home)
    assert where.startswith(str(packages))
    with running_server(tiny(), program=[home / "bin/ayaserver"], cwd=home) as server:
        body = {"model": "tiny", "prompt": ".", "max_tokens": 5, "ignore_eos": True}
        reply = httpx.post(f"{server.url}/openai/v1/completions", json=body, timeout=120)
    assert reply.json()["usage"]["completion_tokens"] == 5
