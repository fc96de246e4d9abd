"""The HTTP part of `waits.py`: each path's latency, and the server's throughput."""

import itertools
import sys
from collections.abc import Callable

import numpy as np
from generated import FIRST_SECOND, SECONDS_LOGGED, Shape
from releases import Release
from servers import Server, serving

REQUESTS, WARM_UP = 1_000, 20
CONNECTIONS, BATCH = (1, 4, 16, 64), 1_000


class Traffic:
    """Bodies for users and items drawn at random, so that no answer can come from a cache."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.random, self.numbers = shape, np.random.default_rng(0), itertools.count()

    def question(self, **more: object) -> dict[str, object]:
        return {"users": [str(self.random.integers(self.shape.users))], **more}

    def with_new_item(self) -> dict[str, object]:
        brand, kind = self.random.integers(self.shape.items // 100, size=2).tolist()
        return self.question(items=[{"item": f"new-{next(self.numbers)}", "brand": brand, "kind": kind}])

    def pair(self) -> dict[str, object]:
        return {"pairs": [{"user": self.question()["users"][0], "item": self.item()["item"][0]}]}

    def item(self) -> dict[str, object]:
        return {"item": [str(self.random.integers(self.shape.items))]}

    def post(self, count: int = 1) -> dict[str, list[dict[str, str]]]:
        start = np.datetime64(FIRST_SECOND + SECONDS_LOGGED, "s")
        pairs = self.random.integers((self.shape.users, self.shape.items), size=(count, 2)).tolist()
        rows = zip(pairs, self.numbers, strict=False)
        return {
            "events": [
                {"user": str(u), "item": str(i), "time": f"{start + n}Z", "event_id": str(n)} for (u, i), n in rows
            ]
        }


async def latencies(ours: Release, theirs: Release, shape: Shape) -> None:
    traffic, times = Traffic(shape), dict[str, list[float]]()
    async with serving(ours, "--workers", 1) as new, serving(theirs) as old:

        async def measure(label: str, server: Server, body: Callable[[], object], count: int, posts: bool) -> None:
            async with server.connected() as connection:
                for number in range(-WARM_UP, count):
                    question = body()
                    if posts:
                        await connection.milliseconds("/events", post := traffic.post())
                        question = {"users": [post["events"][0]["user"]]}
                    taken = await connection.milliseconds("/recommend", question)
                    times.setdefault(label, []).extend([taken] * (number >= 0))

        for state in ("as trained", "with posts"):
            for _ in range(5):  # in turns, so that all meet the same state of the machine
                await measure("Earlier release", old, traffic.question, REQUESTS // 10, False)
                if state == "with posts":
                    await measure("Right after the user's post", new, traffic.question, REQUESTS // 5, True)
                await measure(f"Plain, {state}", new, traffic.question, REQUESTS // 5, False)
                await measure(f"With a new item, {state}", new, traffic.with_new_item, REQUESTS // 10, False)
        await measure("Earlier release, with a new item", old, traffic.with_new_item, 30, False)
        for path, body in (("/predict", traffic.pair), ("/similar", traffic.item)):
            for label, server in ((f"Earlier release, {path}", old), (path, new)):
                async with server.connected() as connection:
                    times[label] = [await connection.milliseconds(path, body()) for _ in range(100)][WARM_UP:]

    print("\n| Request | Median, ms | p99, ms | Times faster than the earlier release's plain one |\n|---|--:|--:|--:|")
    for label, each in times.items():
        median, slowest = np.quantile(each, [0.5, 0.99])
        print(f"| {label} | {median:.1f} | {slowest:.1f} | {np.median(times['Earlier release']) / median:.2f} |")


async def throughput(label: str, release: Release, shape: Shape, workers: int | None = None) -> None:
    traffic = Traffic(shape)
    async with serving(release, *(("--workers", workers) if workers else ())) as server:

        async def row(what: str, path: str, body: Callable[[], object], each: int = 1) -> None:
            rates = [each * await server.requests_a_second(count, path, body) for count in CONNECTIONS]
            print(f"| {label}: {what} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |", flush=True)

        await row("questions", "/recommend", traffic.question)
        print(f"{label}: {server.megabytes():,.0f} MiB", file=sys.stderr)
        if workers:
            await row("events, one a post", "/events", traffic.post)
            await row("questions, with posts", "/recommend", traffic.question)
            rate = BATCH * await server.requests_a_second(2, "/events", lambda: traffic.post(BATCH))
            print(f"| {label}: events, {BATCH:,} a post, on 2 connections | {rate:,.0f} |", flush=True)


async def compare_servers(ours: Release, theirs: Release, shape: Shape) -> None:
    await latencies(ours, theirs, shape)
    print(f"\n| A second, on so many connections | {' | '.join(map(str, CONNECTIONS))} |")
    print(f"|---{'|--:' * len(CONNECTIONS)}|")
    await throughput("Earlier release", theirs, shape)
    for workers in (1, 2):
        await throughput(f"{workers} worker{'s' * (workers > 1)}", ours, shape, workers)
