"""Entry points: the command line, Dagster definitions and the built-in project files."""

import sys

from thawline.warehouse.storage.home import set_library_defaults

if sys.platform == "win32":  # file locks and process groups here need POSIX semantics
    sys.exit("Error: Thawline does not run on Windows. Use WSL: https://learn.microsoft.com/windows/wsl/install")

set_library_defaults()
