"""The manual's links lead somewhere, its names exist, its commands parse and its plans are real."""

import re
import shlex
from pathlib import Path

import pytest

from ayaserver.commands import plan
from ayaserver.settings import parse
from ayaserver.units import GIB
from tests.support.planning import AYA_8B, AYA_32B, AYA_35B, plan_for, write_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODELS = {"Aya-expanse 8B": AYA_8B, "Aya-expanse 32B": AYA_32B, "Aya-23 35B": AYA_35B}
FORMATS = {"16 bits": "none", "int8, FP8": "int8"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def table(page, heading):
    section = prose(ROOT / "docs" / page).partition(f"## {heading}\n")[2].partition("\n## ")[0]
    lines = re.findall(r"^\|( .*)\|$", section, re.MULTILINE)
    head, *rows = ([cell.strip(" `") for cell in line.split("|")] for line in lines)
    assert rows
    return head, rows


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}) |" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("page", ["architecture.md", "kernels.md", "testing.md"])
def test_the_paths_and_classes_that_it_names_exist(page):
    folders = "server", "tests", "benchmarks", "tools"
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    paths = "\n".join(f"/{file.relative_to(ROOT)}" for file in files)
    code = "\n".join(file.read_text(encoding="utf-8") for file in (ROOT / "server").rglob("*.py"))
    text = prose(ROOT / "docs" / page)
    named_paths = re.findall(r"`([a-z\d_/]+(?:\.py|/))`", text)  # capitals are placeholders
    assert named_paths and [path for path in named_paths if f"/{path}" not in paths] == []
    classes = set(re.findall(r"`((?:[A-Z][a-z]+)+)[`.]", text))
    assert classes - set(re.findall(r"^(?:class )?(\w+)", code, re.MULTILINE)) == set()


def test_commands_parse():
    shell = "\n".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    commands = re.findall(r"^ayaserver ([^|\n]*)", shell, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        _, settings = parse(shlex.split(command, comments=True), {})
        assert not settings.vllm_args or "--nnodes" in command, command


def test_the_printed_plan_is_real(monkeypatch, capsys):
    [session] = blocks(ROOT / "docs/fitting.md", "console")
    command, printed = session.removeprefix("$ ayaserver ").split("\n", 1)
    monkeypatch.chdir(ROOT)
    plan.run(parse(command.split(), {})[1])
    assert capsys.readouterr().out == printed


def test_what_fits_where(tmp_path):
    head, rows = table("fitting.md", "What fits where")
    model = None
    for name, format, weights, *cells in rows:
        folder = model = MODELS[name] if name else model
        if format not in FORMATS:
            folder = write_config(tmp_path, model, quantization_config=GPTQ)
        plans = [
            plan_for(folder, gpu, quantization=FORMATS.get(format, "none")) for gpu in head[3:]
        ]
        assert weights == f"{plans[0].weights_bytes / GIB:.1f} GiB"
        assert cells == [f"{p.kv_cache_tokens // 1000:,}k" if p.fits else "–" for p in plans]
