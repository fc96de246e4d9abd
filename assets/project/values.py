"""A project file as plain values, before they are checked. Light to import."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import yaml

from thawline.warehouse.addresses import scheme_of
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.home import NAME_PATTERN

type Values = dict[str, Any]

MOST_BYTES = 1_000_000
MOST_DEPTH = 20
PATH_KEYS = ("path", "data", "wikidata", "to")


class _TextLoader(yaml.SafeLoader):
    """Keeps every value as text for the schema to convert, so a column called `no` or `007` stays itself."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise yaml.MarkedYAMLError(
                problem=f"the key '{max(keys, key=keys.count)}' is given twice", problem_mark=node.start_mark
            )
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), ["~", "n", ""])


def read_values(path: Path) -> Values:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path} is over {MOST_BYTES:,} bytes, which is too large for a project file.")
        values = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a project file: it needs the keys `name` and `interactions`.")
    return values


def project_name(values: Values, path: Path) -> str:
    name = values.get("name")
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise UserError(f"{path}: `name` must be up to 64 letters, digits, - and _, such as `name: shop`.")
    return name


def apply_overrides(values: Values, overrides: Sequence[str], folder: Path) -> None:
    """Each is KEY=VALUE, with dots in the key. Paths in them count from `folder`."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise UserError(f"--set takes KEY=VALUE, such as split.seed=1, and not {override!r}.")
        *sections, last = key.strip().split(".")
        section = values
        for name in sections:
            section[name] = section.get(name) or {}
            section = section[name]
            if not isinstance(section, dict):
                raise UserError(f"--set {key}: `{name}` has no settings inside it.")
        is_structured = text.startswith(("[", "{")) or text in ("", "null")
        section[last] = _anchored(last, _parse(text, f"--set {key}") if is_structured else text, folder)


def _anchored(key: str, value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {name: _anchored(name, inner, folder) for name, inner in value.items()}
    if key not in PATH_KEYS or not isinstance(value, str) or scheme_of(value):
        return value
    path = Path(value).expanduser()
    is_pattern = key == "path" and re.search(r"[*?[]", value) and not (folder / path).exists()
    return str(Path(glob.escape(str(folder)) if is_pattern else folder) / path)


def _parse(text: str | bytes, where: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, _TextLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None) or depth > MOST_DEPTH:
                problem = "YAML tags, aliases and deep nesting are not allowed; quote text that starts with * or !"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=cast(yaml.Mark, event.start_mark))
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = " Put quotes around a value that starts with a sign such as * or |." if error.context else ""
        raise UserError(f"{where}{line}: {error.problem}.{advice}") from None
    except yaml.YAMLError:
        raise UserError(f"{where} is not UTF-8 text.") from None
