"""What stands between a client and the questions: the token, and limits on size, time and memory."""

import secrets
from collections.abc import Callable
from time import perf_counter

from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thawline.serving.http.messages import MOST_BYTES

WITH_BODIES = ("/recommend", "/predict", "/similar", "/together", "/audience", "/events")
GUARDED = (*WITH_BODIES, "/metrics")
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
MOST_WAITING_BYTES = 100 * MOST_BYTES


class Guard:
    """Refuses a request before its body is parsed."""

    def __init__(self, app: ASGIApp, token: str | None, on_answer: Callable[[str, int, float], None]) -> None:
        self.app, self.token, self.on_answer = app, token, on_answer
        self.waiting_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, path, answer = perf_counter(), scope["path"].rstrip("/"), list[Message]()

        async def keep(
            message: Message,
        ) -> None:  # a client that reads slowly must not keep its body counted as waiting
            answer.append(message)

        refusal, body, is_whole = self._refusal(path, Headers(scope=scope)), bytearray(), False
        try:
            while not refusal and not is_whole:
                message = await receive()
                if message["type"] == "http.disconnect":
                    return None
                body += message.get("body", b"")
                self.waiting_bytes += len(message.get("body", b""))
                is_whole, refusal = not message.get("more_body"), self._too_much(len(body))
            if refusal:
                await refusal(scope, receive, keep)
            elif path in WITH_BODIES:
                await self.app(scope, _replaying(body, receive), keep)
            else:
                return await self.app(scope, _replaying(body, receive), send)
        finally:
            self.waiting_bytes -= len(body)
            for message in answer:  # also after a fault, whose 500 is among them
                await send(message)
        if path in WITH_BODIES:
            self.on_answer(path, answer[0]["status"], perf_counter() - started)
        return None

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.strip().encode("latin-1"), self.token.encode())
            if path in GUARDED and not (is_right and scheme.lower() == "bearer"):
                return problem(401, "Authorization: a bearer token is needed.", {"WWW-Authenticate": "Bearer"})
        # Without a token, a web page that points its own name at this machine could read the answers.
        elif not any(f"{headers.get('host', '').lower()}:".startswith(f"{name}:") for name in LOOPBACK_NAMES):
            return problem(400, "Host: use localhost, or set THAWLINE_TOKEN to be reached by other names.")
        # And it could post a form, which a browser sends to any address unasked.
        if (
            path == "/events"
            and "origin" in headers
            and "json" not in headers.get("content-type", "").partition(";")[0]
        ):
            return problem(415, "Content-Type: it must be application/json.")
        length = headers.get("content-length", "")
        return self._too_much(int(length)) if length.isdecimal() else None

    def _too_much(self, size: int) -> Response | None:
        if size > MOST_BYTES:
            return problem(413, f"body: the limit is {MOST_BYTES:,} bytes.")
        if size and self.waiting_bytes > MOST_WAITING_BYTES:
            return overloaded()
        return None


def problem(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


def overloaded() -> Response:
    return problem(503, "Too many requests are waiting.", {"Retry-After": "1"})


def _replaying(body: bytearray, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
