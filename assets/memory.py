"""How glibc's allocator treats freed memory. With another C library these do nothing."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """By default large arrays go back to the kernel at once, and then every block of scores pays for new pages."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def return_freed_memory() -> None:
    """Between fits, whose largest arrays cannot use the gaps that the last one left."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
