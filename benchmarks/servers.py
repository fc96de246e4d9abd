"""A real `thawline serve` on loopback, and a client that adds little to what is measured."""

import asyncio
import json
import shutil
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from releases import Release

SECONDS_OF_LOAD = 5


@dataclass(frozen=True)
class Connection:
    """Kept alive, and by hand: a client library would take much of the time that is measured."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def milliseconds(self, path: str, body: object) -> float:
        content = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        head += f"Content-Length: {len(content)}"
        started = time.perf_counter()
        self.writer.write(f"{head}\r\n\r\n{content}".encode())
        reply = await self.reader.readuntil(b"\r\n\r\n")
        answer = await self.reader.readexactly(int(reply.split(b"content-length: ")[1].split()[0]))
        if reply.split()[1] != b"200":
            raise SystemExit(f"{path}: {answer!r}")
        return 1000 * (time.perf_counter() - started)


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process
    home: Path

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Connection]:
        connection = Connection(*await asyncio.open_connection("127.0.0.1", self.port))
        yield connection
        connection.writer.close()

    async def requests_a_second(self, connections: int, path: str, body: Callable[[], object]) -> float:
        async def client() -> int:
            done = 0
            async with self.connected() as connection:
                while time.perf_counter() - started < SECONDS_OF_LOAD:
                    await connection.milliseconds(path, body())
                    done += 1
            return done

        started = time.perf_counter()
        return sum(await asyncio.gather(*(client() for _ in range(connections)))) / (time.perf_counter() - started)

    def megabytes(self) -> float:
        """A page that several of its processes share counts once."""
        return sum(each.memory_full_info().pss for each in (self.process, *self.process.children())) / 2**20


@asynccontextmanager
async def serving(
    release: Release, *options: object, project: str = "generated", is_copied: bool = True
) -> AsyncIterator[Server]:
    """By default from a copy of the home, so that no posts are left for the next server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch:
        copy = (
            Release(Path(shutil.copytree(release.home, Path(scratch, "home"))), release.source)
            if is_copied
            else release
        )
        with copy.start("serve", project, "--port", port, *options) as process:
            try:
                while process.poll() is None and not _is_listening(port):
                    await asyncio.sleep(0.2)
                yield Server(port, psutil.Process(process.pid), copy.home)
            finally:
                process.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
