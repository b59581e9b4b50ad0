"""Aya's shapes come with the package, since its `config.json` needs a token to download."""

from pathlib import Path

SHAPES = Path(__file__).with_name("shapes")
_OWNERS = ("coherelabs", "cohereforai")  # the second is the former name
NOTE = (
    "This plan uses the shapes that ayaserver ships for this model, so nothing was downloaded. "
    "With --model_revision, it reads the Hub's config.json."
)


def shipped_shapes(model_id: str) -> Path | None:
    owner, _, name = model_id.lower().partition("/")
    return next((each for each in SHAPES.iterdir() if each.name == name and owner in _OWNERS), None)
