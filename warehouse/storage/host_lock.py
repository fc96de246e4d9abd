"""Restricts a SQLite database in WAL mode to one host at a time.

WAL coordinates its connections through shared memory, which hosts that mount the same directory do not share.
"""

import fcntl
import functools
import os
import socket
from pathlib import Path

from filelock import FileLock

from thawline.warehouse.servers import ServerError

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def get_host_id() -> str:
    """Return an ID of the running kernel. Containers on one kernel share memory mappings, and have the same ID."""
    return _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname()


@functools.cache
def acquire_host_lock(database_path: Path, setting: str) -> None:
    """Hold a lock on `database_path` until this process exits. All processes of one host share the lock.

    Raises:
        ServerError: A process on another host holds it. The message tells the user to set the variable `setting`.
    """
    host_id = get_host_id().encode()
    with FileLock(f"{database_path}.host.lock"):
        descriptor = os.open(f"{database_path}.host", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if os.read(descriptor, 1_024) != host_id:
                os.close(descriptor)
                raise ServerError(
                    f"{database_path} is in use on another host, and hosts cannot share SQLite. "
                    f"Set {setting} to a PostgreSQL database on every host."
                ) from None
        else:
            os.ftruncate(descriptor, 0)
            os.write(descriptor, host_id)
        fcntl.flock(descriptor, fcntl.LOCK_SH)  # on NFS, this also flushes the ID to the server
