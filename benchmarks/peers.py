"""Runs other tools in environments of their own, so that their pins never touch Thawline's."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PEER_PYTHON = "3.11"  # the libraries that RecBole and LightFM need have no builds for the version that Thawline uses
ENVIRONMENTS = {
    "recbole": ["torch==2.13.0", "recbole==1.2.1", "numpy==1.26.4", "scipy==1.12.0", "pandas==2.2.3", "setuptools<80"],
    "lightfm": ["rectools[lightfm]"],  # which brings implicit too
    "implicit": ["implicit"],
    "rectools": ["rectools[torch]"],
}


def python_of(peer: str) -> Path:
    folder = Path(os.environ.get("THAWLINE_PEERS", HERE / ".peers")) / peer
    if not (folder / "installed").exists():
        print(f"Installing {peer} in {folder}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
        subprocess.run([*uv, "venv", "--clear", "--no-project", "--python", PEER_PYTHON, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, *ENVIRONMENTS[peer]], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def run_peer(peer: str, folder: Path, *arguments: str) -> Any:
    """Runs `peer_<name>.py` in the folder, and returns the JSON on its last line."""
    command = [python_of(peer).absolute(), (HERE / f"peer_{peer}.py").absolute(), *arguments]
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])
