"""People search the troubleshooting page for the words that they see, so those must be real."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_quoted_message_is_in_the_source():
    texts = "\n".join(
        node.value
        for path in (ROOT / "server").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    quoted = re.findall(r"`(.*?)`", first_cells)
    assert len(quoted) > 15
    parts = [part.strip() for message in quoted for part in message.split("…")]
    assert [part for part in parts if part not in texts] == []
