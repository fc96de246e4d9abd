"""The macOS code paths, with `sys.platform` replaced. They check the environment that is built, not the loader."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from thawline.warehouse.openmp import LIBRARY_PATH, limit_default_thread_count, limit_thread_count

SCRIPT = f"""
import os, sys
from thawline.warehouse.openmp import restart_with_shared_runtime
print("started", flush=True)
sys.platform = sys.argv[1]
restart_with_shared_runtime()
print(os.environ.get("{LIBRARY_PATH}"))
"""


@pytest.mark.parametrize("platform", ["darwin", "linux"])
def test_only_macos_restarts_once_with_pytorchs_libraries_first(platform, tmp_path):
    environment = os.environ | {LIBRARY_PATH: str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, platform], env=environment, text=True)
    *starts, library_path = output.splitlines()
    *added, original = map(Path, library_path.split(os.pathsep))
    assert (len(starts), len(added), original) == ((2, 1, tmp_path) if platform == "darwin" else (1, 0, tmp_path))
    assert all(list(directory.glob("libtorch_cpu.*")) for directory in added)


@pytest.mark.parametrize(
    ("platform", "is_shared", "is_limited"), [("linux", False, False), ("darwin", False, True), ("darwin", True, False)]
)
def test_threads_are_limited_only_on_macos_without_a_shared_runtime(
    monkeypatch, tmp_path, platform, is_shared, is_limited
):
    (tmp_path / ("libomp.dylib" if is_shared else "other.dylib")).touch()
    monkeypatch.setattr(os, "environ", {LIBRARY_PATH: str(tmp_path)})
    monkeypatch.setattr(sys, "platform", platform)
    limit_default_thread_count()
    assert (limit_thread_count(8), os.environ.get("OMP_NUM_THREADS")) == ((1, "1") if is_limited else (8, None))
