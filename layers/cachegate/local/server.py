"""Serves the whole API on loopback, for `cachegate serve`, tests and benchmarks."""

import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from botocore.credentials import Credentials

from cachegate.bedrock.client import BedrockClient, Endpoints
from cachegate.deployment import Services
from cachegate.errors import Unavailable
from cachegate.gateway.app import Gateway
from cachegate.gateway.server import GatewayServer
from cachegate.hosts import LOCAL
from cachegate.local.api_gateway import Router
from cachegate.local.http_versions import HttpVersionSwitch
from cachegate.local.tls import certificates
from cachegate.storage.table import Key, Put, Table

REGION = "us-east-1"


def loopback_bedrock(
    url: str, credentials: Credentials | None = None, silence: float = LOCAL.silence_seconds, region: str = REGION
) -> BedrockClient:
    """A client for a local imitation of Bedrock, such as the emulator. No real credentials are sent to it."""
    url = url.rstrip("/")
    return BedrockClient(Endpoints(region, url, url), credentials or Credentials("local", "local"), silence)


def shared_secret(registry: Table, name: str) -> str:
    """A random value that every local server on this registry shares. On AWS, Secrets Manager has this job."""
    key = Key("local", name)
    if not (item := registry.get([key]).get(key)):
        registry.write([Put(key, {"format": 1, "value": secrets.token_urlsafe(24)}, expect={"value": None})])
        item = registry.get([key]).get(key)
    if not item:
        raise Unavailable("The registry did not answer.")
    return str(item["value"])


class Server:
    """Listens as soon as it is made, so that its address can be given out before it runs."""

    def __init__(self, services: Services, port: int = 0, tls_folder: Path | None = None) -> None:
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        # Accepted sockets inherit this. Without it, a reply's second write waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls = certificates(tls_folder) if tls_folder else None
        self.ca_bundle = tls.authority.resolve() if tls else None
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._socket.getsockname()[1]}"
        self.gateway = gateway = Gateway(services)
        self._server = GatewayServer(
            gateway, Router(gateway), http=HttpVersionSwitch, ssl_certfile=tls.server if tls else None
        )

    def run(self) -> None:
        """Serves until interrupted, and then finishes the calls under way and their writes."""
        self._server.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator["Server"]:
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        while thread.is_alive() and not self._server.started:
            time.sleep(0.005)
        try:
            yield self
        finally:
            self._server.should_exit = True
            thread.join()
