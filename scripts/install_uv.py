"""Extract the uv executable from the wheel that uv.lock pins, after verifying the wheel's SHA-256.

Usage: python3 install_uv.py LOCK_FILE OUTPUT_FILE

It runs on Python 3.6 or newer, and needs neither pip nor venv, which Debian and Ubuntu package separately.
"""

import hashlib
import io
import platform
import re
import sys
import zipfile
from pathlib import Path
from urllib.request import urlopen

TIMEOUT_SECONDS = 180
WHEEL_PLATFORMS = {
    ("Linux", "x86_64"): r"manylinux\w+_x86_64",
    ("Linux", "aarch64"): r"manylinux\w+_aarch64",
    ("Darwin", "arm64"): r"macosx\w+_arm64",
}


def install_uv(lock_path: Path, output_path: Path) -> None:
    system = platform.system(), platform.machine()
    if system not in WHEEL_PLATFORMS:
        sys.exit(f"Thawline needs Linux, or macOS on Apple silicon; this is {' '.join(system)}. On Windows, use WSL.")
    wheel_pattern = rf'url = "([^"]+/uv-[^"]+-{WHEEL_PLATFORMS[system]}[^"]*\.whl)", hash = "sha256:(\w+)"'
    url, expected_digest = re.findall(wheel_pattern, lock_path.read_text(encoding="utf-8"))[0]
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read()
    except OSError as error:
        sys.exit(f"Cannot download {url}: {error}. If uv is installed, add UV=uv to the make command.")
    if hashlib.sha256(content).hexdigest() != expected_digest:
        sys.exit(f"The SHA-256 of {url} does not match {lock_path}.")

    wheel = zipfile.ZipFile(io.BytesIO(content))
    (member,) = (name for name in wheel.namelist() if name.endswith("/scripts/uv"))
    temporary_path = output_path.with_suffix(".tmp")
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path.write_bytes(wheel.read(member))
    temporary_path.chmod(0o755)
    temporary_path.replace(output_path)


if __name__ == "__main__":
    install_uv(*map(Path, sys.argv[1:]))
