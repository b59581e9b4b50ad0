import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()


@pytest.mark.only_on("torch")
def test_the_recipes_run_as_printed(smollm2, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    code = code.replace("http://localhost:8080", smollm2.server.url)
    names = {}
    # Shorter answers keep this quick.
    caps = {"max_tokens=60": "max_tokens=30", "size // 4": "8", "size * 3 // 2": "3"}
    for printed, short in caps.items():
        code = code.replace(printed, short)
    exec(code, names)
    assert "Nile" in names["summary"]
    assert names["translation"]
    assert names["label"] == "Positive"
    assert names["schema"]["type"] == "object"  # else a text or a number would fit it
    assert names["person"] == {"name": "Marie Curie", "year_of_birth": 1867}
    assert "1923" in names["answer"]

    def count(text):
        return smollm2.http.post("/tokenize", json={"prompt": text}).json()["count"]

    article, size = names["long_article"], names["size"]
    assert count(article) > 3 * (3 * size)  # three contexts
    assert "Nile" in names["long_summary"]
    for text in (article, "尼罗河向北流经埃及🐊" * 30):
        parts = list(names["sections"](text, size))
        assert "".join(parts) == text and max(map(count, parts)) <= size + 3
    parts = list(names["sections"](article, size))
    assert all(part.endswith("farms.\n\n") for part in parts)
    assert len(names["long_translation"].split("\n\n")) >= len(parts)
