"""HTTP as the gateway's core sees it, apart from any server."""

import gzip
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from io import BytesIO

from cachegate.errors import Invalid, TooLarge
from cachegate.hosts import LOCAL, MIB, USE_THE_CONTAINER, Host


@dataclass(frozen=True, slots=True)
class HttpRequest:
    id: str
    model_id: str
    """From the path, decoded. Empty on the routes that name the model in the body."""
    headers: Mapping[str, str]
    """With lower-case names."""
    body: bytes | None
    """None until it has been read, and when it was past the limit."""
    started: float
    deadline: float
    """Both are on the monotonic clock."""
    path_params: Mapping[str, str] = field(default_factory=dict)
    host: Host = LOCAL
    make_room: Callable[[int], None] = field(default=lambda body_bytes: None)
    """Tells the server that the body has grown to this size. It raises if the process has no room for that."""

    def decoded_body(self) -> bytes:
        """The body without its `Content-Encoding`. The size limit holds both before and after decoding."""
        body, encoding = self.body, self.headers.get("content-encoding", "identity").strip().lower()
        # API Gateway decompresses a request itself, and leaves the header in place.
        if body and encoding not in ("", "identity") and not body.lstrip().startswith(b"{"):
            body = self._gunzip(body, encoding)
        if body is None or len(body) > self.host.max_body_bytes:
            larger = f" {USE_THE_CONTAINER}" if self.host.name == "lambda" else ""
            raise TooLarge(
                f"The request is larger than the limit of {self.host.max_body_bytes:,} bytes. "
                f"Converse can take media by S3 location.{larger}"
            )
        return body

    def _gunzip(self, body: bytes, encoding: str) -> bytes:
        """Stops soon after the limit."""
        if encoding not in ("gzip", "x-gzip"):
            raise Invalid(f"Content-Encoding: {encoding[:40]!a} is not supported. Use gzip, or no encoding.")
        source, decoded = gzip.GzipFile(fileobj=BytesIO(body)), BytesIO()
        try:
            while decoded.write(source.read(MIB)) and decoded.tell() <= self.host.max_body_bytes:
                self.make_room(decoded.tell())
        except (OSError, EOFError, zlib.error):
            raise Invalid("Content-Encoding: the body is not valid gzip.") from None
        return decoded.getvalue()


@dataclass(slots=True)
class HttpResponse:
    status: int
    headers: dict[str, str]
    body: bytes | Iterator[bytes]
    """An iterator must be run to its end, whatever becomes of the client: the call is recorded there."""
    heartbeat: bytes = b""
    """What may be sent between a stream's events, to show that it is alive."""
