"""Settings of the interpreter and its allocator that suit a command. A program that imports Thawline keeps its own."""

import atexit
import gc
import sys

from thawline.assets.memory import keep_freed_memory
from thawline.warehouse.openmp import limit_default_thread_count


def tune_process() -> None:
    gc.set_threshold(100_000)  # imports make a million objects, and none is garbage
    atexit.register(_skip_final_collection)
    keep_freed_memory()
    limit_default_thread_count()


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # its bindings would print each uncollected object as a leak
        gc.freeze()
