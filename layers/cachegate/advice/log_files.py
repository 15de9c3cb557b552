"""Finds log files, and takes the records out of whatever S3, CloudWatch Logs or the AWS CLI wrapped them in."""

import csv
import gzip
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedIOBase, BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from cachegate.errors import Invalid, RequestError
from cachegate.jsontext import Json, dumps, loads

MAX_JSON_BYTES = 256 * 2**20
"""The limit for a line or an indented document. Firehose writes up to 128 MiB without a line break."""

_BOM, _GZIP = b"\xef\xbb\xbf", b"\x1f\x8b"
_SUFFIXES = (".jsonl", ".ndjson")
_OPENING_BYTES = 64 * 1024
_NOTICE = b"Permissions are correctly set for Amazon Bedrock logs."
"""What Bedrock writes to a log group when logging is switched on."""
# An export task puts the time ahead of each event, and `aws logs tail` the time and the stream's name.
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+]\d\d:\d\d)? (?:[^\s{]+ (?=\{))?")
_CSV_HEADER = re.compile(rb'[@\w" ]{1,40}([,;\t])(?:[@\w" ]{1,40}\1)*[ "]*@?message\b[@\w" ,;\t]*\r?\n', re.IGNORECASE)
_JSON_OPENING = re.compile(rb'\{\s*"|\[\s*[{"]')
_RECORD_KEY = re.compile(rb'"(?:schemaType|modelId|time)[\\"]*"\s*:')
_EVENTS_KEY = re.compile(rb'(?<!\\)"(?:logEvents|events|results|@message|logStreamName)"\s*:')
_BODY_FILE = re.compile(r".*_(?:in|out)put\.json(?:\.gz)?")
_MARKER_FILES = ("amazon-bedrock-logs-permission-check", "aws-logs-write-test", ".")


class RawRecord(NamedTuple):
    line: int
    text: bytes
    fields: Json | None = None
    """None for a blank line, and for an event that is plain text."""
    problem: str | None = None


class LogFiles:
    """The logs among some files and folders, and the request bodies that Bedrock stored beside them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.ignored = 0
        """Files in the folders that are neither logs nor anything else that AWS writes there."""
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        logs: dict[Path, Path] = {}
        for path in paths:
            for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
                self._by_name[file.name.removesuffix(".gz")].append(file)
                if _BODY_FILE.fullmatch(file.name) or (file != path and file.name.startswith(_MARKER_FILES)):
                    continue
                if file == path or _has_records(file):
                    logs.setdefault(file.resolve(), file)
                else:
                    self.ignored += file.parent.name != "data"
        self.logs = list(logs.values())

    def body(self, s3_path: str, log: Path) -> Any:
        """The JSON of an object that a record in `log` refers to, or None if it was not downloaded."""
        name = s3_path.rpartition("/")[2]
        nearby = filter(Path.is_file, [log.parent / "data" / name] if _BODY_FILE.fullmatch(name) else [])
        found = self._by_name.get(name.removesuffix(".gz")) or list(nearby)
        if not found:
            return None
        # Bedrock's names are unique. Where others are not, the folders that the two paths share decide.
        path = max(found, key=lambda file: len(set(file.parts) & set(s3_path.split("/"))))
        try:
            with path.open("rb") as file, _decompressed(file) as data:
                return loads(data.read(MAX_JSON_BYTES))
        except (RequestError, OSError) as error:
            raise Invalid(f"Its body, {path}: {error}") from None


def is_log(path: Path) -> bool:
    """Tells a log from a prompt or a single request, for the commands that take either."""
    if path.is_dir() or (path.exists() and path.suffix.lower() in (*_SUFFIXES, ".gz")):
        return True
    if not path.is_file() or not _has_records(path):
        return False
    with path.open("rb") as file:
        lines = filter(bytes.strip, iter(lambda: file.readline(MAX_JSON_BYTES), b""))
        first, more = next(lines, b"").removeprefix(_BOM).strip(), next(lines, b"")
    is_one_object = first.startswith(b"{") and not (first.endswith(b"}") and more)
    return not is_one_object or bool(_EVENTS_KEY.search((first + more)[:200]))


def _has_records(path: Path) -> bool:
    """By the file's name or its opening. One that cannot be opened counts, so that reading it reports why."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        with path.open("rb") as file, _decompressed(file) as data:
            opening = data.read(_OPENING_BYTES).removeprefix(_BOM).lstrip()
    except (Invalid, OSError):
        return True
    stamp = _STAMP.match(opening)
    is_json = _JSON_OPENING.match(opening, stamp.end() if stamp else 0) or _CSV_HEADER.match(opening)
    has_keys = _RECORD_KEY.search(opening) or _EVENTS_KEY.search(opening[:200])
    return bool(is_json and has_keys) or _NOTICE in opening.partition(b"\n")[0]


@contextmanager
def _decompressed(file: BufferedReader) -> Iterator[BufferedIOBase]:
    try:
        with gzip.open(file) if file.peek(2).startswith(_GZIP) else nullcontext(file) as data:
            yield data
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Invalid("the gzip data is cut short or corrupt.") from None


def read_records(file: BufferedReader) -> Iterator[RawRecord]:
    """At least one item for each line or indented document. Raises Invalid if the rest of the file is unreadable."""
    with _decompressed(file) as data:
        lines = _lines(data)
        opening = list(islice(lines, 1))
        if opening and (header := _CSV_HEADER.fullmatch(opening[0][1])):
            yield from _csv_records((text for _, text in chain(opening, lines)), header[1].decode())
            return
        for number, text in _documents(chain(opening, lines)):
            yield from _records(number, text.strip())


def _lines(data: BufferedIOBase) -> Iterator[tuple[int, bytes]]:
    for number, text in enumerate(iter(lambda: data.readline(MAX_JSON_BYTES + 1), b""), 1):
        _check_size(text, number)
        yield number, text.removeprefix(_BOM)


def _documents(lines: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Lines, except that an indented JSON document, as the AWS CLI and jq print one, is joined into one."""
    start, document = 0, bytearray()
    for number, text in lines:
        if document and text.startswith((b" ", b"\t", b"}", b"]", b"\r", b"\n")):
            document += text
            _check_size(document, start)
            continue
        if document:
            yield start, bytes(document)
            document.clear()
        if text.rstrip() in (b"{", b"["):
            start, document = number, bytearray(text)
        else:
            yield number, text
    if document:
        yield start, bytes(document)


def _check_size(text: bytes | bytearray, line: int) -> None:
    if len(text) > MAX_JSON_BYTES:
        raise Invalid(
            f"line {line} starts more than {MAX_JSON_BYTES // 2**20} MiB of JSON. Write one record a line, "
            "or export the log in several files."
        )


def _csv_records(lines: Iterator[bytes], delimiter: str) -> Iterator[RawRecord]:
    """The CloudWatch console's download, perhaps saved again by a spreadsheet."""
    csv.field_size_limit(MAX_JSON_BYTES)
    rows = csv.reader((line.decode(errors="replace") for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        at = next(index for index, name in enumerate(next(rows)) if "message" in name.lower())
        for row in rows:
            yield from _unwrapped(rows.line_num, row[at : at + 1])
    except csv.Error as error:
        raise Invalid(f"line {rows.line_num} is not CSV: {error}.") from None


def _records(line: int, text: bytes, *, is_event: bool = False) -> Iterator[RawRecord]:
    """A log group may hold any text, so an event that is not JSON is no fault. A bare line that is not JSON is one."""
    stamp = _STAMP.match(text)
    payload = text[stamp.end() :] if stamp else text
    if not payload or payload == _NOTICE or ((stamp or is_event) and not payload.startswith(b"{")):
        yield RawRecord(line, text)
        return
    try:
        value = loads(payload)
    except RequestError as error:
        values = _adjacent_values(payload)
        yield from _unwrapped(line, values) if values else [RawRecord(line, text, problem=str(error))]
        return
    if isinstance(value, dict) and _events(value) is None:
        yield RawRecord(line, payload if b"\n" not in payload else dumps(value), value)
    elif isinstance(value, dict | list | str):
        yield from _unwrapped(line, value)
    else:
        yield RawRecord(line, text, problem="The line must be an object.")


def _adjacent_values(text: bytes) -> list[Any]:
    """Several values with nothing between them, as Firehose writes them, or one with more items than a request has."""
    decoder, space, values, at = json.JSONDecoder(), re.compile(r"\s*"), [], 0
    with suppress(ValueError, RecursionError):
        source = text.decode()
        while at < len(source):
            value, at = decoder.raw_decode(source, at)
            values.append(value)
            at += len(found[0]) if (found := space.match(source, at)) else 0
        # One record alone would only fail again.
        if len(values) > 1 or isinstance(values[0], list) or _events(values[0]) is not None:
            return values
    return []


def _events(value: Any) -> Any:
    """What a CloudWatch Logs envelope holds, or None if this is no envelope."""
    match value:
        case {"schemaType": _} | {"request": _} | {"modelId": _}:
            return None
        case {"logEvents": list(events)} | {"events": list(events)} | {"results": list(events)}:
            return events
        case {"message": message} | {"@message": message} | {"field": "@message", "value": message}:
            return message
        case {"field": str(), "value": _}:
            return []
    return None


def _unwrapped(line: int, value: Any) -> Iterator[RawRecord]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += reversed(item)
        elif (events := _events(item)) is not None:
            pending.append(events)
        else:
            text = item if isinstance(item, str) else json.dumps(item, default=lambda raw: float(bytes(raw)))
            yield from _records(line, text.encode(errors="surrogatepass").strip(), is_event=True)
