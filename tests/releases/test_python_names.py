"""The table "Python names" of docs/architecture.md holds, with the arguments that were released."""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest
import yaml

HERE = Path(__file__).parent
RELEASED = yaml.safe_load((HERE / "python-names.yaml").read_text())


def test_each_documented_name_imports_from_its_module():
    manual = (HERE.parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
    section = manual.partition("## Python names\n")[2].partition("\n## ")[0]
    documented = set()
    for cells in re.findall(r"^\| (`.*?) \| (`.*?) \|", section, re.MULTILINE):
        modules, names = (re.findall(r"`(.*?)`", cell) for cell in cells)
        modules *= len(names) if len(modules) == 1 else 1
        for module, name in zip(modules, names, strict=True):
            assert hasattr(import_module(f"ayaserver.{module}"), name)
            documented.add(f"{module}:{name}")
    assert documented >= {re.sub(r"\.\w+$", "", name) for name in RELEASED}


@pytest.mark.parametrize("name", RELEASED)
def test_it_takes_the_released_arguments(name):
    signature = inspect.signature(pkgutil.resolve_name(f"ayaserver.{name}"))
    arguments = RELEASED[name]
    positional = re.findall(r"\w+", arguments.partition("*")[0])
    assert list(signature.bind_partial(*positional).arguments) == positional
    signature.bind(**dict.fromkeys(re.findall(r"\w+", arguments)))
    signature.bind(**dict.fromkeys(re.findall(r"(\w+)[,)]", arguments)))  # only the required
