"""HTTP/1.1 connections: the parser, the limit on header size, and the timeouts."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_HEADER_BYTES = 65_536  # buffered while the request line and headers are incomplete
TRANSFER_TIMEOUT_SECONDS = 15  # for a client to send one request, or to read one response
KEEP_ALIVE_TIMEOUT_SECONDS = 75  # above the 60 s for which proxies commonly reuse an idle connection


class TimeLimitedProtocol(H11Protocol):
    """Aborts a connection whose client stalls during a transfer. uvicorn itself times only idle connections.

    The parser is h11 because httptools discards the body of a request with `Upgrade: h2c`, which Java's HttpClient
    and `curl --http2` send, and does not limit the size of headers.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(TRANSFER_TIMEOUT_SECONDS, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_idle():
            self._restart_timer()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def _unsupported_upgrade_warning(self) -> None:
        """Log nothing: a server may ignore `Upgrade`, and some clients send it with every request."""

    def _is_idle(self) -> bool:
        """Return whether no part of a request has been received, and no response is waiting to be sent."""
        is_between_requests = self.conn.their_state is h11.IDLE and not self.conn.trailing_data[0]
        return is_between_requests and not self.transport.get_write_buffer_size()

    def _restart_timer(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(TRANSFER_TIMEOUT_SECONDS, self._abort_if_stalled)

    def _abort_if_stalled(self) -> None:
        is_processing = self.cycle and not (
            self.cycle.more_body or self.cycle.response_complete or self.flow.write_paused
        )
        if is_processing:
            self._restart_timer()
        elif self._is_idle():
            idle_seconds_left = KEEP_ALIVE_TIMEOUT_SECONDS - TRANSFER_TIMEOUT_SECONDS
            self._timer = self.loop.call_later(idle_seconds_left, self.transport.close)
        else:
            self.transport.abort()
