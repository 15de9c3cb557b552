"""One issuer's signing keys: found by OIDC discovery, cached, and fetched again as they rotate.

Keys are trusted for 15 minutes from when their fetch began, and fetched again in the background after 5. A token that
names an unknown key brings the fetch forward, but only once in 10 seconds, because anyone can make such a token.
"""

import math
import ssl
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from typing import Any, TypeVar

import jwt
import msgspec
import urllib3
from botocore.httpsession import ProxyConfiguration, get_cert_path
from botocore.utils import get_environ_proxies

from cachegate.background import CachedRead, Freshness, ReadFailed
from cachegate.errors import Unauthenticated, Unavailable
from cachegate.storage.table import Clock

ALGORITHMS = ("RS256", "ES256", "ES384")
MIN_RSA_BITS = 2048
FRESHNESS = Freshness(refresh_after=300, stale_after=900, retry_after=2)
UNKNOWN_KEY_INTERVAL = 10
WAIT_SECONDS = 5.0
MAX_DOCUMENT_BYTES = 2**20

_TIMEOUT = urllib3.Timeout(connect=3, read=3)
_KEY_HOSTS = {
    "sts.windows.net": ("login.windows.net", "login.microsoftonline.com"),
    "accounts.google.com": ("www.googleapis.com",),
}
"""Issuers that keep their keys on another host of their own: Entra, for its version 1 tokens, and Google."""
_T = TypeVar("_T")


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class Issuer:
    """Safe to share between threads. `url` and `jwks_uri` are an operator's, and never come from a token."""

    def __init__(self, url: str, jwks_uri: str | None, clock: Clock) -> None:
        self._url, self._jwks_uri, self._clock = url, jwks_uri, clock
        self._unavailable = f"The token cannot be checked just now, because {url} is not answering. Try again."
        failure = f"The keys of the issuer {url} could not be fetched"
        self._keys = CachedRead(self._fetch_keys, clock, FRESHNESS, failure, unavailable=self._unavailable)
        self._fetched_for_unknown_at = -math.inf

    def key(self, key_id: str | None) -> jwt.PyJWK:
        """The published key with this id. Only a call whose key is not cached waits for the issuer."""
        if key := self._keys.get(WAIT_SECONDS).get(key_id):
            return key
        if abs((now := self._clock()) - self._fetched_for_unknown_at) >= UNKNOWN_KEY_INTERVAL:
            self._keys.refresh()
            self._fetched_for_unknown_at = now
        if not self._keys.wait(WAIT_SECONDS):
            raise Unavailable(self._unavailable)
        if key := self._keys.value.get(key_id):
            return key
        raise Unauthenticated(f"The token is not signed with a key that {self._url} publishes.")

    def _fetch_keys(self) -> dict[str | None, jwt.PyJWK]:
        return _usable(_fetch(self._jwks_uri or self._discover(), _KeySet).keys)

    def _discover(self) -> str:
        document = _fetch(f"{self._url.rstrip('/')}/.well-known/openid-configuration", _Discovery)
        if document.issuer != self._url:
            raise ReadFailed(f"Its discovery document is for another issuer, {document.issuer[:200]!r}.")
        if not may_keep_keys_at(self._url, document.jwks_uri):
            raise ReadFailed(
                f"Its keys are on another host. To allow that, set jwks_uri = {document.jwks_uri[:200]!r}."
            )
        return document.jwks_uri


def may_keep_keys_at(issuer: str, jwks_uri: str) -> bool:
    scheme, host, port = _origin(issuer)
    return _origin(jwks_uri) in [(scheme, each, port) for each in (host, *_KEY_HOSTS.get(host or "", ()))]


def _usable(published: list[dict[str, Any]]) -> dict[str | None, jwt.PyJWK]:
    """By key id. A key that is for encryption, too weak or of another algorithm is passed over."""
    keys: dict[str | None, jwt.PyJWK] = {}
    for fields in published:
        with suppress(jwt.PyJWTError, TypeError):
            key = jwt.PyJWK(fields)
            strong = key.key_type != "RSA" or key.key.key_size >= MIN_RSA_BITS
            if key.algorithm_name in ALGORITHMS and key.public_key_use in (None, "sig") and strong:
                keys[key.key_id] = key
    if len(keys) == 1:  # OIDC lets a token leave the key's id out when there is only one.
        keys[None] = next(iter(keys.values()))
    return keys


def _origin(url: str) -> tuple[str | None, str | None, int]:
    address = urllib3.util.parse_url(url)
    return address.scheme, address.host, address.port or (443 if address.scheme == "https" else 80)


def _fetch(url: str, shape: type[_T]) -> _T:
    """A redirect is not followed, because it could lead to a host that no operator listed."""
    try:
        with _pool(url) as pool, pool.request("GET", url, redirect=False, preload_content=False) as response:
            if response.status != HTTPStatus.OK:
                raise ReadFailed(f"{url} answered {response.status}.")
            return msgspec.json.decode(response.read(MAX_DOCUMENT_BYTES), type=shape)
    except (urllib3.exceptions.HTTPError, msgspec.DecodeError) as error:
        raise ReadFailed(f"{url} could not be read: {error}") from error


def _pool(url: str) -> urllib3.PoolManager:
    """A new one for each fetch, since fetches are minutes apart and an idle connection would have closed."""
    settings: Any = {"timeout": _TIMEOUT, "retries": False}
    if url.startswith("https:"):
        settings["ssl_context"] = _tls_context()
        proxies = ProxyConfiguration(get_environ_proxies(url))
        if proxy := proxies.proxy_url_for(url):
            return urllib3.ProxyManager(proxy, proxy_headers=proxies.proxy_headers_for(proxy), **settings)
    return urllib3.PoolManager(**settings)


@cache
def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(get_cert_path(True))
    return context
