import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
from planted import two_genres, write_project
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
LAYERS = ["pipelines", "assets", "serving", "evaluation", "models", "warehouse"]


def source_files():
    return [
        path
        for layer in LAYERS
        for path in (ROOT / layer).rglob("*")
        if path.suffix in (".py", ".yaml", ".typed", ".jinja")
    ]


@pytest.mark.pipeline
def test_the_wheel_holds_every_source_file_and_works_outside_the_checkout(home, tmp_path):
    copy, installed = tmp_path / "copy", tmp_path / "installed"
    for path in [*source_files(), *(ROOT / name for name in ("pyproject.toml", "README.md", "LICENSE"))]:
        (copy / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy / path.relative_to(ROOT))
    subprocess.run(
        [find_uv_bin(), "build", "--wheel", "--no-build-isolation", "--python", sys.executable, copy], check=True
    )
    with zipfile.ZipFile(next(copy.glob("dist/*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("thawline/")}
        wheel.extractall(installed)
    assert packed == {f"thawline/{path.relative_to(ROOT)}" for path in source_files()}

    # With -S, the libraries are found but the checkout's editable install is not.
    environment = os.environ | {"PYTHONPATH": f"{installed}{os.pathsep}{sysconfig.get_path('purelib')}"}
    thawline = [sys.executable, "-S", "-c", "from thawline.pipelines.cli import main; main()"]
    project = write_project(tmp_path / "shop", two_genres())
    (tmp_path / "uv.lock").touch()  # with pyproject.toml, this makes the working directory look like a uv project
    (tmp_path / "pyproject.toml").touch()
    run = subprocess.run([*thawline, "run", project], env=environment, capture_output=True, text=True)
    assert (run.returncode, "warning" in run.stderr.lower()) == (0, False), run.stderr
    assert [*home.rglob("uv.lock"), *home.rglob("pyproject.toml")] == []
    assert "polars==" in next(home.rglob("requirements.txt")).read_text()
    answer = subprocess.run([*thawline, "recommend", project, "--user", "x"], env=environment, capture_output=True)
    assert len(answer.stdout.splitlines()) == 11


def test_the_version_option_and_the_python_requirement_match_the_project_files(thawline):
    metadata = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert thawline("--version").out == f"thawline {metadata['version']}\n"
    assert metadata["requires-python"] == f"=={(ROOT / '.python-version').read_text().strip()}.*"


def test_on_windows_the_command_says_to_use_wsl():
    script = "import sys, thawline.warehouse.storage.home; sys.platform = 'win32'; import thawline.pipelines.cli"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines()), "WSL" in result.stderr) == (1, 1, True)


@pytest.mark.parametrize("is_tampered", [False, True])
def test_uv_is_extracted_only_from_a_wheel_with_the_locked_digest(tmp_path, is_tampered):
    with zipfile.ZipFile(wheel := tmp_path / "wheel.zip", "w") as archive:
        archive.writestr("uv-1.0.data/scripts/uv", "#!/bin/sh\necho extracted\n")
    digest = hashlib.sha256(wheel.read_bytes() + b"x" * is_tampered).hexdigest()
    lock_lines = []
    for url in re.findall(r'"(https://[^"]+/uv-[^"]+\.whl)"', (ROOT / "uv.lock").read_text()):
        path = Path(shutil.copy(wheel, tmp_path / url.rpartition("/")[2]))
        lock_lines.append(f'{{ url = "{path.as_uri()}", hash = "sha256:{digest}" }}')
    (tmp_path / "uv.lock").write_text("\n".join(lock_lines))
    output_path = tmp_path / "tools/uv"
    command = [sys.executable, "-S", ROOT / "scripts/install_uv.py", tmp_path / "uv.lock", output_path]
    result = subprocess.run(command, capture_output=True, text=True)
    if is_tampered:
        assert ("SHA-256" in result.stderr, output_path.exists()) == (True, False)
    else:
        assert subprocess.check_output([output_path]) == b"extracted\n"
