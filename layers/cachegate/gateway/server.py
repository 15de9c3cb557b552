"""Runs the gateway under uvicorn, on every host, and stops it without losing a call."""

import os
import signal
import socket
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn

from cachegate import logs
from cachegate.deployment import Services
from cachegate.gateway.app import Gateway, tune_heap
from cachegate.jsontext import dumps
from cachegate.usage.metrics import NAMESPACE

_TICKS_BETWEEN_REPORTS = 100
"""uvicorn ticks ten times a second."""
_LAST_EVENT_SECONDS = 5
_KEEP_ALIVE_SECONDS = 86400
"""The load balancer and Lambda Web Adapter reuse idle connections, so the server must never be first to close one."""


class GatewayServer(uvicorn.Server):
    """On SIGTERM it reports unready and refuses new calls, lets those under way finish, writes its counts and ends."""

    def __init__(self, gateway: Gateway, app: Callable[..., Any] | None = None, **settings: Any) -> None:
        """`app` is an application that has the gateway inside it. `settings` are uvicorn's."""
        defaults: dict[str, Any] = {
            # "auto" is uvloop wherever it exists. Lambda bills for the wait, not the CPU, and is spared its import.
            "loop": "asyncio" if gateway.services.host.name == "lambda" else "auto",
            "http": "httptools",
            "ws": "none",
            "lifespan": "off",
            "log_level": "warning",
            "access_log": False,
            "proxy_headers": False,
            "server_header": False,
            "timeout_keep_alive": _KEEP_ALIVE_SECONDS,
            "timeout_graceful_shutdown": _LAST_EVENT_SECONDS,
        }
        super().__init__(uvicorn.Config(app or gateway, **defaults | settings))
        self._gateway, self._host = gateway, gateway.services.host
        self._finish_by = 0.0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self._gateway.stopping:
            self._gateway.stopping, self._finish_by = True, time.monotonic() + self._host.finish_seconds
            if self._gateway.calls:
                logs.warning("The gateway will stop once its calls have finished", calls=self._gateway.calls)
        elif sig == signal.SIGINT:  # A second Ctrl-C.
            self._finish_by = min(self._finish_by, time.monotonic())

    async def on_tick(self, counter: int) -> bool:
        gateway = self._gateway
        if self._host.name == "container" and counter % _TICKS_BETWEEN_REPORTS == 0:
            self._report_load()
        if gateway.stopping:
            gateway.out_of_time = time.monotonic() >= self._finish_by
            self.should_exit = gateway.out_of_time or not gateway.calls
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        gateway = self._gateway
        # Closing a TLS connection waits for the client's close_notify, which an idle pooled client never sends.
        if self.config.is_ssl and not self.server_state.tasks:
            for connection in list(self.server_state.connections):
                connection.transport.abort()
        await super().shutdown(sockets)
        unfinished = gateway.calls
        gateway.services.flush(self._host.flush_seconds)
        if gateway.stopping and unfinished:
            logs.warning("The gateway stopped with calls that Bedrock had not answered", calls=unfinished)
            os._exit(1)  # Python would wait for their threads.

    def _report_load(self) -> None:
        """A line of embedded metrics. The service scales on it, since calls that wait for a model use no CPU."""
        services, capacity = self._gateway.services, self._gateway.capacity
        values = {"CapacityUsedPercent": round(capacity.used_percent, 1), "RefusedAsFull": capacity.refused}
        capacity.refused = 0
        metrics = {"Namespace": NAMESPACE, "Dimensions": [["Environment"]], "Metrics": [{"Name": n} for n in values]}
        about = {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": [metrics]}
        services.emit(dumps({"_aws": about, "Environment": services.environment, **values}).decode())


def serve(services: Services, address: str, port: int) -> None:
    """The whole of a deployed process's work."""
    server = GatewayServer(Gateway(services), host=address, port=port)
    tune_heap()
    server.run()
