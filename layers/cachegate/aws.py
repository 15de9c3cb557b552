"""Signed HTTP/1.1 to an AWS service, over connections that are kept between calls.

Sending a request and reading its reply are separate steps, so that one thread can have several requests under way.
urllib3 opens the connections, with any proxy, and httptools parses the replies. urllib3's own requests would each
need a thread, and parse headers in Python.
"""

import hmac
import socket
import ssl
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial, reduce
from hashlib import sha256
from http.client import HTTPException
from typing import Any, cast
from urllib.parse import quote

from botocore.credentials import Credentials
from botocore.httpsession import ProxyConfiguration, get_cert_path
from botocore.utils import get_environ_proxies, normalize_url_path
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.exceptions import HTTPError
from urllib3.util import parse_url, wait_for_read

MAX_IDLE_CONNECTIONS = 64
_FROZEN_SECONDS = 10
_CHUNK_BYTES = 64 * 1024
_UNSIGNED_HEADERS = {"user-agent": "cachegate", "accept-encoding": "identity"}
_SOCKET_OPTIONS: Any = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if hasattr(socket, "TCP_KEEPIDLE"):  # A model may be silent for an hour, and NAT forgets a connection at 350 seconds.
    _SOCKET_OPTIONS.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))


class ConnectFailed(OSError):
    """The request has not been sent. After any other OSError, the service may have acted on it."""


class AwsReply:
    """The reply to a request that has been sent. The `on_` methods are the parser's callbacks."""

    def __init__(self, connection: socket.socket, reused: bool, keep: Callable[[socket.socket], None]) -> None:
        self.reused = reused
        """Its connection had served an earlier request."""
        self.began = self.complete = False
        self.status = 0
        """Zero until all of the headers have come."""
        self.headers: dict[str, str] = {}
        """With lower-case names."""
        self._body: list[bytes] = []
        self._connection, self._keep, self._may_be_kept = connection, keep, False
        self._parser: HttpResponseParser | None = HttpResponseParser(self)

    def receive(self, seconds: float) -> None:
        """Waits for more of the reply. Raises TimeoutError if none came, and another OSError if none can."""
        assert self._parser
        # Setting it is a system call, and a stream would make one for each event.
        if abs((self._connection.gettimeout() or 0) - seconds) > min(seconds / 100, 0.5):
            self._connection.settimeout(seconds)
        if data := self._connection.recv(_CHUNK_BYTES):
            self.began = True
            try:
                self._parser.feed_data(data)
            except (HttpParserError, HttpParserUpgrade) as error:
                self._may_be_kept = False
                if not self.complete:
                    raise ConnectionError("The reply is not HTTP.") from error
        elif self.status and not self.headers.keys() & {"content-length", "transfer-encoding"}:
            self.complete = True
        else:
            raise ConnectionError("The connection closed before the reply was complete.")
        if self.complete:
            self.close()

    def take_body(self) -> bytes:
        """What has come of the body since it was last taken."""
        parts, self._body = self._body, []
        return b"".join(parts)

    def close(self) -> None:
        """Only the connection of a complete reply is kept, so the rest of this one can never reach another call."""
        if self._parser:
            self._parser = None  # It refers back to this reply.
            if self._may_be_kept:
                self._keep(self._connection)
            else:
                self._connection.close()

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("A second reply came to one request.")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:  # Not an interim reply.
            self.status = status

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        if self._parser and self.status:
            self.complete, self._may_be_kept = True, self._parser.should_keep_alive()


class AwsEndpoint:
    """Safe to share between threads. A connection that has been idle for `idle_seconds` is not used again."""

    def __init__(
        self, service: str, url: str, region: str, credentials: Credentials, ca_bundle: str | None, idle_seconds: float
    ) -> None:
        self._service, self._url, self._region, self._credentials = service, url.rstrip("/"), region, credentials
        self._address = parse_url(self._url)
        self._host = self._address.netloc or ""
        self._tls = _tls_context(ca_bundle) if self._address.scheme == "https" else None
        self._proxies = ProxyConfiguration(get_environ_proxies(url) if self._tls else {})
        self._idle_seconds = idle_seconds
        self._idle: deque[tuple[socket.socket, float]] = deque()
        """Each with the time of its last use, the latest last."""
        weakref.finalize(self, _close_all, self._idle)

    def send(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str], connect_seconds: float, seconds: float
    ) -> AwsReply:
        """Sends the request once, within `seconds` of connecting, and does not wait for the reply."""
        head = self._signed_head(method, (self._address.path or "") + path, headers, body)
        idle = self._idle_connection()
        connection = idle or self._connect(connect_seconds)
        try:
            connection.settimeout(seconds)
            # A server may answer, and hang up, before it has had the whole request.
            with suppress(ConnectionError, ssl.SSLEOFError):
                for part in [head + body] if len(body) < _CHUNK_BYTES else [head, body]:
                    connection.sendall(part)
        except OSError:
            connection.close()
            raise
        return AwsReply(connection, idle is not None, partial(self._keep, sent=time.time()))

    def drop_connections(self) -> None:
        """Later requests open new ones. Replies that are being read are not affected."""
        _close_all(self._idle)

    def _idle_connection(self) -> socket.socket | None:
        """A frozen instance misses the closing of a connection, so its age has to tell, and by the wall clock."""
        with suppress(IndexError):
            while True:
                connection, last_used = self._idle.pop()
                if time.time() - last_used < self._idle_seconds and not wait_for_read(connection, 0):
                    return connection
                connection.close()
        return None

    def _keep(self, connection: socket.socket, sent: float) -> None:
        self._idle.append((connection, sent))
        if len(self._idle) > MAX_IDLE_CONNECTIONS:
            with suppress(IndexError):
                self._idle.popleft()[0].close()

    def _connect(self, seconds: float) -> socket.socket:
        began, proxy = time.time(), self._proxies.proxy_url_for(self._url)
        peer = parse_url(proxy) if proxy else self._address
        host, port = (peer.host or "").strip("[]"), peer.port or (443 if peer.scheme == "https" else 80)
        opener = HTTPConnection(host, port, timeout=seconds, socket_options=_SOCKET_OPTIONS)
        if self._tls:
            opener = HTTPSConnection(host, port, timeout=seconds, socket_options=_SOCKET_OPTIONS, ssl_context=self._tls)
        if proxy:
            opener.proxy, opener.proxy_config = peer, ProxyConfig(self._tls, False, None, None)
            headers = self._proxies.proxy_headers_for(proxy)
            opener.set_tunnel(self._address.host or "", self._address.port or 443, headers, peer.scheme or "http")
        try:
            opener.connect()
            # The server's half of the handshake can wait out a freeze in the socket, long after the server hung up.
            if time.time() - began > _FROZEN_SECONDS:
                raise TimeoutError("the process was frozen meanwhile")
        except (OSError, HTTPError, HTTPException) as error:
            opener.close()
            raise ConnectFailed(f"No connection, or no TLS handshake, with {self._host}: {error}") from error
        return cast(socket.socket, opener.sock)

    def _signed_head(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> bytes:
        """With Signature Version 4, for a request that has no query. The tests compare it with botocore's.

        botocore's signer costs a call on DynamoDB 0.8 ms more of CPU.
        """
        keys, now = self._credentials.get_frozen_credentials(), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        ours = {"host": self._host, "x-amz-date": now} | ({"x-amz-security-token": keys.token} if keys.token else {})
        head, canonical, names = _unsigned_head(method, path, (*headers.items(), *ours.items()))
        scope = f"{now[:8]}/{self._region}/{self._service}/aws4_request"
        request_hash = sha256(canonical + sha256(body).hexdigest().encode()).hexdigest()
        signature = _hmac(_signing_key(keys.secret_key, scope), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request_hash}")
        fields = f"Credential={keys.access_key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        return head + f"authorization: AWS4-HMAC-SHA256 {fields}\r\ncontent-length: {len(body)}\r\n\r\n".encode()


@lru_cache(32)
def _unsigned_head(method: str, path: str, headers: tuple[tuple[str, str], ...]) -> tuple[bytes, bytes, str]:
    """The start of the head and of the canonical request, and the signed names. A second's requests share them."""
    signed = dict(sorted({name.lower(): value for name, value in headers}.items()))
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in (signed | _UNSIGNED_HEADERS).items())]
    if any("\r" in line or "\n" in line for line in lines):
        raise ValueError("A header has a line break in it.")
    values, names = "".join(f"{name}:{' '.join(value.split())}\n" for name, value in signed.items()), ";".join(signed)
    canonical = f"{method}\n{quote(normalize_url_path(path))}\n\n{values}\n{names}\n"
    return "\r\n".join([*lines, ""]).encode("ascii"), canonical.encode(), names


def _close_all(idle: deque[tuple[socket.socket, float]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop()[0].close()


@lru_cache(8)
def _signing_key(secret: str, scope: str) -> bytes:
    return reduce(_hmac, scope.split("/"), f"AWS4{secret}".encode())


def _hmac(key: bytes, text: str) -> bytes:
    return hmac.digest(key, text.encode(), "sha256")


@cache
def _tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    """One for the process, because loading the certificates takes longer than several calls."""
    context = ssl.create_default_context(cafile=ca_bundle)
    if not ca_bundle:  # The system's authorities, and those that the AWS SDK brings for a system that has none.
        context.load_verify_locations(get_cert_path(True))
    return context
