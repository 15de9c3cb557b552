"""Reads the files that people bring for advice: a prompt file, a plain text prompt, or a request body."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cachegate.dialects.converse import CONVERSE
from cachegate.dialects.detection import dialect_of
from cachegate.dialects.dialect import Dialect
from cachegate.dialects.openai.detection import as_converse_if_chat
from cachegate.dialects.request import ParsedRequest, dig, expect, without
from cachegate.errors import Invalid, RequestError
from cachegate.jsontext import Json, loads
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.lint import ANY_MODEL, LintTarget
from cachegate.planning.model import Model
from cachegate.prompts import files
from cachegate.prompts.content import prompt_content, tool_set_content
from cachegate.prompts.linting import lint_target, request_of

MAX_BYTES = 32 * 2**20
"""More than InvokeModel's 25 MB."""

_JSON_OPENING = re.compile(r'\s*\{\s*"')
_PUBLISHED_FIELDS = {"system", "variables", "defaults", "messages", "toolSet", "note"}


@dataclass(frozen=True, slots=True)
class InputFile:
    kind: Literal["prompt", "text", "request"]
    dialect: Dialect
    request: ParsedRequest
    target: LintTarget
    content: Json | None = None
    """For a prompt file: its content as it would be published, with its tools."""
    skipped_lines: int = 0
    """The blank lines at the top of a text, which are not part of the prompt."""


def read_source(path: Path, catalogue: Catalogue, model_id: str | None) -> InputFile:
    """`model_id` wins over the file's own. An error names the file."""
    model = catalogue.any_model(model_id) if model_id else None
    if path.suffix.lower() in files.SUFFIXES:
        file = files.read_file(path)
        return prompt_source(file.prompt().content if isinstance(file, files.PromptFile) else file.content, model)
    try:
        text = _text(path)
        if path.suffix.lower() == ".json" or (_JSON_OPENING.match(text) and text.rstrip().endswith("}")):
            return _json_source(_object(text), catalogue, model)
        return _text_source(text, model)
    except RequestError as error:
        raise Invalid(f"{path}: {error}") from None


def prompt_source(content: Json, model: Model | None) -> InputFile:
    """A tool set alone is a prompt with no text."""
    content = {"system": []} | content
    return InputFile("prompt", CONVERSE, request_of(content), lint_target(content, model or ANY_MODEL), content)


def _text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeError:
        raise Invalid("it is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise Invalid(f"{error.strerror}.") from None
    if len(text) > MAX_BYTES:
        raise Invalid(f"it is larger than {MAX_BYTES:,} bytes. A request log's name must end in .jsonl.")
    if (at := text.find("\0")) >= 0:
        raise Invalid(f"line {_line(text[:at])}: it holds a NUL, so it is not text. Save it as UTF-8.")
    if not text.strip():
        raise Invalid("it is empty.")
    return text


def _line(before: str) -> int:
    return before.count("\n") + 1


def _object(text: str) -> Json:
    try:
        return expect(loads(text), dict, "The JSON")
    except Invalid as error:
        found = re.search(r" \(byte (\d+)\)", str(error))
        if not found and "truncated" not in str(error):
            raise
        before = text.encode()[: int(found[1])].decode(errors="ignore") if found else text.rstrip()
        raise Invalid(f"line {_line(before)}: {str(error).replace(found[0], '') if found else error}") from None


def _text_source(text: str, model: Model | None) -> InputFile:
    start = text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
    request = CONVERSE.read({"system": [{"text": text[start:].rstrip()}]})
    model = model or ANY_MODEL
    target = LintTarget(CONVERSE.outline(request, model, b""), [], model, template=True)
    return InputFile("text", CONVERSE, request, target, skipped_lines=text.count("\n", 0, start))


def _json_source(fields: Json, catalogue: Catalogue, model: Model | None) -> InputFile:
    """A body alone, as boto3's arguments, as `POST /v1/plan` takes it, as a log's line, or as it is published."""
    if fields.keys() & {"variables", "toolSet", "note"} and fields.keys() <= _PUBLISHED_FIELDS and "system" in fields:
        return prompt_source(prompt_content(fields), model)
    if fields.keys() <= {"tools", "note"} and "tools" in fields:
        return prompt_source(tool_set_content(fields), model)

    body = fields.get("request") or dig(fields, "input", "inputBodyJson") or without(fields, "modelId")
    name = fields.get("modelId") or expect(body, dict, "request").get("model")
    if model is None and name:
        model = catalogue.any_model(expect(name, str, "modelId"))
    body = as_converse_if_chat(expect(body, dict, "request"), lambda: model or ANY_MODEL)
    dialect = dialect_of(body)
    request = dialect.read(body)
    if not any(request.lists()):
        raise Invalid("it has no `system`, `messages` or tools, so it is not a request body.")
    if model is None:
        raise Invalid("it names no model. Add `modelId` to it, or pass --model.")
    return InputFile(
        "request", dialect, request, LintTarget(dialect.outline(request, model, b""), request.marks(), model)
    )
