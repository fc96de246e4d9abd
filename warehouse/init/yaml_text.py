"""Users' names and values as pieces of a YAML line."""

import math
import re
from collections.abc import Iterable

import yaml


def scalar(text: str) -> str:
    """One line of YAML that reads back as this text: `no`, `2024` and `a: b` need quotes."""
    if re.fullmatch(r"[A-Za-z_][\w./*-]*", text, re.ASCII) and yaml.safe_load(text) == text:
        return text
    style = "'" if '"' in text and text.isprintable() else '"'
    return yaml.safe_dump(text, default_style=style, allow_unicode=True, width=math.inf).strip()


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(scalar, names))
