"""The management API, as commands reach it: at CACHEGATE_URL, with CACHEGATE_KEY."""

import json
import os
import ssl
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlencode

import click
import urllib3

from cachegate import jsontext
from cachegate.cli.output import inert
from cachegate.dialects.request import dig
from cachegate.errors import Invalid
from cachegate.jsontext import Json

# API Gateway gives up on the admin function after 29 seconds.
_TIMEOUT = urllib3.Timeout(connect=10, read=35)
# Every request of the management API can be repeated without harm.
_RETRIES = urllib3.Retry(
    connect=1,
    read=False,
    other=0,
    status=2,
    status_forcelist=(429, 503),
    allowed_methods=None,
    backoff_factor=0.5,
    raise_on_status=False,
    respect_retry_after_header=False,
)


class ApiResponse(NamedTuple):
    status: int
    body: Any


class CommandError(click.ClickException):
    """Ends a command with a one-line message and exit code 1."""

    def __init__(self, message: str) -> None:
        super().__init__(inert(message))


class Client:
    def __init__(self, url: str, key: str, ca_bundle: str | None = None) -> None:
        if not url.lower().startswith(("https://", "http://")):
            raise CommandError("CACHEGATE_URL must start with https:// or http://.")
        if not (key.isascii() and key.isprintable()):
            raise CommandError("CACHEGATE_KEY holds characters that no key has. Copy it again.")
        self._url = url.rstrip("/")
        self._headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        self._pool = urllib3.PoolManager(ssl_context=_tls_context(ca_bundle), timeout=_TIMEOUT, retries=_RETRIES)

    @classmethod
    def from_environment(cls) -> Self:
        url, key = (os.environ.get(name, "").strip() for name in ("CACHEGATE_URL", "CACHEGATE_KEY"))
        if not url or not key:
            raise CommandError("Set CACHEGATE_URL to the gateway's address and CACHEGATE_KEY to your team's key.")
        return cls(url, key, os.environ.get("CACHEGATE_CA_BUNDLE") or os.environ.get("AWS_CA_BUNDLE"))

    def get(self, *path: object, **query: object) -> Any:
        return self.send("GET", *path, query=query).body

    def pages(self, *path: object, member: str = "items", cursor: str | None = None, **query: object) -> Iterator[Json]:
        """The entries of every page of a list."""
        while True:
            page = self.get(*path, **query, cursor=cursor)
            yield from page[member]
            if not (cursor := page["next"]):
                return

    def send(
        self, method: str, *path: object, body: Json | None = None, query: Mapping[str, object] = {}
    ) -> ApiResponse:
        """`path` is the segments after /v1. A query parameter that is None is left out."""
        segments = "/".join(quote(os.fsencode(str(segment)), safe="") for segment in path)
        parameters = urlencode({name: os.fsencode(str(value)) for name, value in query.items() if value is not None})
        try:
            response = self._pool.request(
                method,
                f"{self._url}/v1/{segments}?{parameters}".removesuffix("?"),
                body=None if body is None else jsontext.dumps(body),
                headers=self._headers,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise CommandError(f"{self._url} could not be reached: {_root_cause(error)}") from None
        try:
            answer = jsontext.loads(response.data)
        except Invalid:
            answer = None
        if not isinstance(answer, dict):
            raise CommandError(
                f"{self._url} answered {response.status}, but not as Cachegate does. Check CACHEGATE_URL."
            )
        if response.status >= 300:
            # API Gateway's own errors have a `message`, and so do those in OpenAI's envelope.
            message = answer.get("message") or dig(answer, "error", "message")
            raise CommandError(answer.get("detail") or f"{self._url} answered {response.status}: {message}")
        return ApiResponse(response.status, answer)


def utf8(argument: str) -> str:
    """The type of an option that goes into JSON. A shell can pass bytes that are not text."""
    try:
        argument.encode()
    except UnicodeError:
        raise click.BadParameter("it is not UTF-8.") from None
    return argument


def as_floats(answer: Any) -> Any:
    """Turns a response's fractions into floats. They are parsed as text, so that a schema keeps its digits."""
    return json.loads(jsontext.dumps(answer))


def _tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    """The bundle adds to the system's authorities, so one shell can reach both a local server and a deployment."""
    context = ssl.create_default_context()
    if ca_bundle:
        try:
            context.load_verify_locations(ca_bundle)
        except OSError as error:
            raise CommandError(f"The CA bundle {ca_bundle} could not be read: {error.strerror}.") from None
    return context


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{error.verify_message}. For a local server, set CACHEGATE_CA_BUNDLE to the file that it printed."
    return f"{getattr(error, 'strerror', None) or error}."
