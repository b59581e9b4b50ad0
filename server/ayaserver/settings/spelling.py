"""What a flag looks like, and its name however it was typed."""

import re

# A manifest's `args` often hold a flag and its value in one string, with a space.
FLAG = re.compile(r"(--?[A-Za-z][\w.+-]*)(?:(?:\s*=|\s)\s*(.*))?", re.DOTALL)


def name_of(flag: str) -> str:
    return flag.lstrip("-").lower().replace("-", "_")
