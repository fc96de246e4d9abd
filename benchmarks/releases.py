"""Runs this release and an earlier one alike: each with a home of its own, on one thread."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parents[1]
RELEASE_0_2_0 = "39ccaa0"
THAWLINE = Path(sys.executable).with_name("thawline")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")


@dataclass(frozen=True)
class Release:
    home: Path
    source: Path | None = None  # default: the installed one

    def start(
        self, *words: object, stdout: int = 2, stderr: int = 2, program: Path | str = THAWLINE
    ) -> subprocess.Popen[bytes]:
        environment = ONE_THREAD | {"THAWLINE_HOME": str(self.home), "PYTHONDONTWRITEBYTECODE": ""}
        environment |= {"PYTHONPATH": str(self.source)} if self.source else {}
        return subprocess.Popen([program, *map(str, words)], env=os.environ | environment, stdout=stdout, stderr=stderr)

    def cpu_seconds(self, *words: object) -> float:
        """The kernel's included."""
        with self.start(*words, stdout=subprocess.DEVNULL) as process:
            _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit(f"thawline {words[0]} failed.")
        return usage.ru_utime + usage.ru_stime

    def promote(self, project: object, model: str) -> None:
        versions = pl.read_csv(self.start("versions", project, stdout=subprocess.PIPE).communicate()[0])
        self.cpu_seconds("promote", project, versions.filter(model=model)["version"][0])


def unpacked(revision: str, folder: Path) -> Path:
    (folder / "thawline").mkdir(parents=True, exist_ok=True)
    layers = ("assets", "evaluation", "models", "pipelines", "serving", "warehouse")
    archive = subprocess.run(["git", "-C", ROOT, "archive", revision, *layers], check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", folder / "thawline"], input=archive.stdout, check=True)
    return folder
