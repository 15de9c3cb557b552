"""Translates the parts of a message's content, in either protocol's spelling, to Converse's blocks."""

import re
from collections import Counter
from typing import Any

from cachegate.dialects.openai.stateless import refuse_references
from cachegate.dialects.request import dig, expect, ttl_of
from cachegate.errors import Invalid
from cachegate.jsontext import Json
from cachegate.planning.points import Repair

_IMAGE_FORMATS = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")} | {"image/jpg": "jpeg"}
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
    "application/msword": "doc",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_DATA_URL = re.compile(r"data:([^;,]{0,100})[^,]{0,100};base64,", re.IGNORECASE)
_NOT_IN_DOCUMENT_NAME = re.compile(r"[^a-zA-Z0-9()\[\]-]+")
_SEPARATORS = re.compile(r"[._ ]+")
_LONGEST_DOCUMENT_NAME = 190
"""Converse takes 200 characters, and a repeated name gets a number."""


class ContentReader:
    """For one request, in which no two documents may have the same name."""

    def __init__(self, repairs: list[Repair]) -> None:
        self._repairs = repairs
        self._document_names: Counter[str] = Counter()

    def blocks(self, content: Any, path: str) -> list[Json]:
        if content is None or isinstance(content, str):
            return [{"text": content}] if content else []
        blocks = []
        for index, part in enumerate(expect(content, list, path)):
            where = f"{path}.{index}"
            blocks += self._part(expect(part, dict, where), where) + cache_points(part, where)
        return blocks

    def _part(self, part: Json, path: str) -> list[Json]:
        match part.get("type"):
            case "text" | "input_text" | "output_text" | "refusal" as kind:
                name = "refusal" if kind == "refusal" else "text"
                return [{"text": text}] if (text := expect(part.get(name), str, f"{path}.{name}")) else []
            case "image_url":
                url = part.get("image_url")
                return [_image(url if isinstance(url, str) else dig(url, "url"), f"{path}.image_url.url")]
            case "input_image":
                return [_image(part.get("image_url"), f"{path}.image_url")]
            case "file":
                return self._file(expect(part.get("file"), dict, f"{path}.file"), f"{path}.file")
            case "input_file":
                return self._file(part, path)
            case "input_audio":
                raise Invalid(f"{path}.input_audio: audio is not served on this route.")
        raise Invalid(f"{path}.type must be that of a text, an image or a file.")

    def _file(self, file: Json, path: str) -> list[Json]:
        refuse_references(file, path)
        media_type, data = _media(expect(file.get("file_data"), str, f"{path}.file_data"))
        if media_type in _IMAGE_FORMATS:
            return [_image(file["file_data"], f"{path}.file_data")]
        filename = expect(file.get("filename") or "", str, f"{path}.filename")
        kind = _DOCUMENT_FORMATS.get(media_type) or filename.rpartition(".")[2].lower()
        if kind not in _DOCUMENT_FORMATS.values() or ":" in data:
            formats = ", ".join(_DOCUMENT_FORMATS.values())
            raise Invalid(f"{path}.file_data must be a base64 data: URL of one of these formats: {formats}.")
        name = self._document_name(filename)
        document = {"document": {"format": kind, "name": name, "source": {"bytes": data}}}
        if not filename or name == _SEPARATORS.sub(" ", filename).strip():
            return [document]
        self._repairs.append(Repair("name-as-text", f"{path}.filename"))
        return [document, {"text": f'The document "{name}" is the file "{filename}".'}]

    def _document_name(self, filename: str) -> str:
        """Converse allows few characters in a name, and no name twice in a request."""
        name = stem = _NOT_IN_DOCUMENT_NAME.sub(" ", filename[:_LONGEST_DOCUMENT_NAME]).strip() or "document"
        while name in self._document_names:
            self._document_names[stem] += 1
            name = f"{stem} ({self._document_names[stem]})"
        self._document_names[name] = 1
        return name


def cache_points(marked: Json, path: str) -> list[Json]:
    """The point for a `cache_control`, or for OpenAI's own `prompt_cache_breakpoint`, if there is one."""
    if (mark := marked.get("cache_control")) is not None:
        ttl = ttl_of(mark, "ephemeral", f"{path}.cache_control")
        return [{"cachePoint": {"type": "default"} | ({"ttl": ttl} if ttl else {})}]
    return [] if marked.get("prompt_cache_breakpoint") is None else [{"cachePoint": {"type": "default"}}]


def _image(url: Any, path: str) -> Json:
    media_type, data = _media(expect(url, str, path))
    if not media_type:
        raise Invalid(f"{path}: the gateway fetches no URL. Send the image itself, as data:image/png;base64,...")
    if media_type not in _IMAGE_FORMATS:
        raise Invalid(f"{path} must hold a PNG, JPEG, GIF or WebP image.")
    return {"image": {"format": _IMAGE_FORMATS[media_type], "source": {"bytes": data}}}


def _media(url: str) -> tuple[str, str]:
    """A data URL's media type and its base64 data. For any other text, "" and the text."""
    found = _DATA_URL.match(url)
    return (found[1].lower(), url[found.end() :]) if found else ("", url)
