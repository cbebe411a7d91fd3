"""/metrics and /health over HTTP. Threads serve them, so that a controller that is stuck can still say so."""

import asyncio
import json
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from stoker.errors import StokerError

Answer = TypeVar("Answer")
# What /health says beside its status. With a "cause" that is not empty, the controller is failing.
Health = dict[str, str]

_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.1
_MOST_VISITORS = 32
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

log = logging.getLogger(__name__)


@contextmanager
def serve_monitoring(address: str, health: Callable[[], Health], metrics: Callable[[], list[Metric]]) -> Iterator[None]:
    """Both functions are called on the event loop."""
    host, _, port = address.rpartition(":")
    try:
        server = _Server(host.strip("[]"), int(port), _Monitor(health, metrics))
    except OSError as error:
        raise StokerError(f"cannot serve metrics on {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        url = f"http://{host}:{server.server_address[1]}"
        log.info("serving /metrics and /health at %s", url, extra={"url": url})
        try:
            yield
        finally:
            server.shutdown()


class _Monitor(Collector):
    def __init__(self, health: Callable[[], Health], metrics: Callable[[], list[Metric]]) -> None:
        self._health, self._metrics = health, metrics
        self._loop = asyncio.get_running_loop()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        try:
            if path == "/metrics":
                return HTTPStatus.OK, _METRICS_TYPE, generate_latest(self._registry)
            if path != "/health":
                return HTTPStatus.NOT_FOUND, "text/plain", b"There are /metrics and /health.\n"
            health = self._between_batches(self._health)
        except (TimeoutError, CancelledError):
            health = {"cause": f"the controller has not answered for {_PATIENCE_SECONDS} s"}
        trouble = health.get("cause")
        health = {"status": "failing" if trouble else "ok"} | {key: value for key, value in health.items() if value}
        status = HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK
        return status, "application/json", f"{json.dumps(health)}\n".encode()

    def collect(self) -> list[Metric]:
        return self._between_batches(self._metrics)

    def _between_batches(self, read: Callable[[], Answer]) -> Answer:
        async def on_loop() -> Answer:
            return read()

        return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result(_PATIENCE_SECONDS)


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, monitor: _Monitor) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.monitor = monitor
        self._visitors: set[object] = set()
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._visitors.add(request)
        return len(self._visitors) <= _MOST_VISITORS

    def shutdown_request(self, request: Any) -> None:
        self._visitors.discard(request)
        super().shutdown_request(request)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _PATIENCE_SECONDS

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        status, content_type, body = self.server.monitor.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *arguments: Any) -> None:
        """A scrape is no news."""
