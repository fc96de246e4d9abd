"""Two hosts on one Linux machine: network namespaces, joined by a link that delays every packet."""

import fcntl
import os
import queue
import struct
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

LINK, LARGEST_PACKET = "link", 60_000
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000  # from linux/if_tun.h


@dataclass(frozen=True)
class Host:
    name: str

    def ip(self, command: str) -> None:
        subprocess.run(["ip", "-netns", self.name, *command.split()], check=True)


@contextmanager
def linked_hosts(delay_seconds: float) -> Iterator[list[Host]]:
    """They reach nothing but each other. This process carries the packets, since not every kernel has netem."""
    hosts, ends = [Host(f"tl-{os.getpid()}-{number}") for number in (1, 2)], []
    with ExitStack() as stack:
        for number, host in enumerate(hosts, 1):
            subprocess.run(["ip", "netns", "add", host.name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", host.name])
            ends.append(os.open("/dev/net/tun", os.O_RDWR))
            fcntl.ioctl(ends[-1], TUNSETIFF, struct.pack("16sH", host.name.encode(), IFF_TUN | IFF_NO_PI))
            subprocess.run(["ip", "link", "set", "dev", host.name, "netns", host.name], check=True)
            host.ip(f"link set dev {host.name} name {LINK} mtu {LARGEST_PACKET} up")
            host.ip(f"address add 192.0.2.{number}/24 dev {LINK}")
            host.ip("link set dev lo up")
        for source, target in (ends, reversed(ends)):
            _carry(source, target, delay_seconds)
        yield hosts


def _carry(source: int, target: int, delay_seconds: float) -> None:
    in_flight: queue.SimpleQueue[tuple[bytes, float]] = queue.SimpleQueue()

    def receive() -> None:
        with suppress(OSError):  # the namespace is gone
            while True:
                in_flight.put((os.read(source, LARGEST_PACKET), time.monotonic() + delay_seconds))

    def deliver() -> None:
        while True:
            packet, due = in_flight.get()
            time.sleep(max(due - time.monotonic(), 0))
            with suppress(OSError):  # the link is down
                os.write(target, packet)

    for work in (receive, deliver):
        threading.Thread(target=work, daemon=True).start()
