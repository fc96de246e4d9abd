"""The shape of the source: layers, no import circles, and folders that can be seen at a glance."""

import ast
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["pipelines", "assets", "serving", "evaluation", "models", "warehouse"]
LOWEST_LAYER_OF = {
    "dagster": "assets",
    "mlflow": "serving",
    "fastapi": "serving",
    "matplotlib": "evaluation",
    "torch": "models",
}
MOST_FILES = 15

FILES = [path.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
MODULES = {
    ("thawline", *(path.parent if path.stem == "__init__" else path.with_suffix("")).parts): path for path in FILES
}


def imported_by(path):
    """Also inside functions, and for type checking alone."""
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(each.name.split(".")) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = tuple(node.module.split("."))
            yield from ((*parent, each.name) if (*parent, each.name) in MODULES else parent for each in node.names)


IMPORTS = {path: set(imported_by(path)) for path in FILES}
OWN_IMPORTS = {path: {MODULES[name] for name in names if name in MODULES} for path, names in IMPORTS.items()}


def test_imports_point_only_down_the_layers():
    for path, names in IMPORTS.items():
        for top, *rest in names:
            layer = rest[0] if top == "thawline" else LOWEST_LAYER_OF.get(top, LAYERS[-1])
            assert LAYERS.index(layer) >= LAYERS.index(path.parts[0]), f"{path} imports {top} {rest}"


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(OWN_IMPORTS).static_order())) == len(FILES)  # a circle raises, and is named


def test_no_folders_of_one_layer_import_each_other_in_a_circle():
    folders = defaultdict(set)
    for path, others in OWN_IMPORTS.items():
        folders[path.parts[:2]] |= {other.parts[:2] for other in others if len(other.parts) > 2} - {path.parts[:2]}
    assert len(list(TopologicalSorter(folders).static_order())) == len(folders)


def test_each_folder_is_small_and_on_the_map():
    guide = (ROOT / "docs/development.md").read_text()
    for folder, count in Counter(path.parent for path in FILES).items():
        assert count <= MOST_FILES, folder
        assert f"`{folder.as_posix()}/`" in guide
