"""Prevents a crash from several OpenMP runtimes in one process on macOS.

There, the wheels of PyTorch, Faiss, scikit-learn and sparse-dot-topn each bundle a libomp.dylib, and LightGBM's loads
Homebrew's. A process crashes when a second runtime starts threads: https://github.com/pytorch/pytorch/issues/191933
"""

import importlib.util
import os
import sys
from pathlib import Path

LIBRARY_PATH = "DYLD_LIBRARY_PATH"  # the loader searches it by file name, before the path that a library records
_RESTARTED = "_THAWLINE_RESTARTED"  # prevents a loop, since macOS removes DYLD_* variables for a hardened executable


def restart_with_shared_runtime() -> None:
    """On macOS, re-execute this process so that every library loads PyTorch's libomp.dylib.

    The loader reads its variables only at process start. Child processes inherit them.
    """
    if _has_single_runtime() or _RESTARTED in os.environ:
        return
    torch_spec = importlib.util.find_spec("torch")
    assert torch_spec
    directories = [str(Path(str(torch_spec.origin)).with_name("lib")), *_list_library_directories()]
    environment = os.environ | {LIBRARY_PATH: os.pathsep.join(directories), _RESTARTED: "1"}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def limit_default_thread_count() -> None:
    """In a process that cannot be restarted, make each OpenMP runtime that has yet to start use one thread."""
    if not _has_single_runtime():
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")  # otherwise the second runtime aborts as it starts


def limit_thread_count(thread_count: int) -> int:
    """Return `thread_count`, or 1 if a library other than PyTorch cannot safely start OpenMP threads."""
    return thread_count if _has_single_runtime() else 1


def _has_single_runtime() -> bool:
    return sys.platform != "darwin" or any(Path(path, "libomp.dylib").exists() for path in _list_library_directories())


def _list_library_directories() -> list[str]:
    return list(filter(None, os.environ.get(LIBRARY_PATH, "").split(os.pathsep)))
