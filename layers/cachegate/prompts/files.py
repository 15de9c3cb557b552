"""Prompts and tool sets as they are kept in git: `NAME.yaml`, with long text in files beside it.

Nothing here needs a table or a server, so offline commands see exactly what would be published.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from cachegate.errors import Invalid, RequestError
from cachegate.jsontext import Json
from cachegate.prompts import yamltext
from cachegate.prompts.content import prompt_content, tool_set_content
from cachegate.prompts.items import NAME, Kind
from cachegate.prompts.template import Prompt

SUFFIXES = (".yaml", ".yml")
MAX_FILE_BYTES = 4 * 2**20
_TEXT_OPTIONS: Sequence[Json] = ({}, {"trim": True}, {"trim": False})


@dataclass(frozen=True, slots=True)
class ToolSetFile:
    path: Path
    name: str
    content: Json
    note: str
    kind: ClassVar[Kind] = "tool-set"
    texts: ClassVar[Sequence[Path]] = ()

    def body(self, tool_sets: Mapping[str, int]) -> Json:
        return self.content | {"note": self.note}


@dataclass(frozen=True, slots=True)
class PromptFile:
    path: Path
    name: str
    content: Json
    """What makes a version. It has `toolSet` only when the file names a published one by number."""
    note: str
    tool_set: ToolSetFile | None
    """The tool set beside it that it names. Its number differs between deployments, so it is found when pushing."""
    texts: Sequence[Path]
    """The files that its blocks name."""
    kind: ClassVar[Kind] = "prompt"

    def body(self, tool_sets: Mapping[str, int]) -> Json:
        """What is published. `tool_sets` has the version of each tool set in the folder, by name."""
        tool_set = {"toolSet": f"{self.tool_set.name}@{tool_sets.get(self.tool_set.name)}"} if self.tool_set else {}
        return self.content | tool_set | {"note": self.note}

    def prompt(self) -> Prompt:
        """To render without publishing, as version 0. A tool set that is named by number is left out."""
        return Prompt(self.name, 0, self.content | (self.tool_set.content if self.tool_set else {}))


Definition = PromptFile | ToolSetFile


def read_folder(folder: Path) -> list[Definition]:
    """Every YAML file directly in the folder. One bad file fails them all, so that nothing is half pushed."""
    found: dict[tuple[Kind, str], Definition] = {}
    for file in map(read_file, definitions(folder).values()):
        if (first := found.setdefault((file.kind, file.name), file)) is not file:
            raise Invalid(f"{first.path} and {file.path} have the same name.")
    if not found:
        raise Invalid(f"{folder} has no .yaml files.")
    return list(found.values())


def read_file(path: Path) -> Definition:
    """A file with `tools` and no `system` is a tool set. Any other is a prompt."""
    with _errors_naming(path):
        name, fields = _fields(path)
        return _tool_set(path, name, fields) if _is_tool_set(fields) else _prompt(path, name, fields)


def definitions(folder: Path) -> dict[str, Path]:
    """The folder's YAML files, by their names without the suffix."""
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("*")):
        is_definition = path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
        if is_definition and found.setdefault(path.stem, path) != path:
            raise Invalid(f"{found[path.stem]} and {path} have the same name.")
    return found


def trimmed(text: str) -> str:
    """Editors disagree about blank lines at either end, and that must not make a new version."""
    return re.sub(r"\A\s*\n", "", text.rstrip())


def _fields(path: Path) -> tuple[str, Json]:
    """The name to publish under, and the other fields."""
    fields = yamltext.loads(read_text(path))
    if not isinstance(fields, dict):
        raise Invalid("expected `system:` for a prompt or `tools:` for a tool set.")
    fields = {name: value for name, value in fields.items() if value is not None}
    if "source" in fields:
        raise Invalid("source is not a known field. Give it to `push`, as --source.")
    what, name = "name" if "name" in fields else "the file's name", fields.pop("name", path.stem)
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise Invalid(f"{what} must be 1 to 64 ASCII letters, digits, dots, dashes and underscores.")
    return name, fields


def _is_tool_set(fields: Json) -> bool:
    return "tools" in fields and "system" not in fields


def _tool_set(path: Path, name: str, fields: Json) -> ToolSetFile:
    return ToolSetFile(path, name, tool_set_content(fields), fields.get("note", ""))


def _prompt(path: Path, name: str, fields: Json) -> PromptFile:
    if "tools" in fields:
        raise Invalid("tools go in a file of their own, which the prompt names with `toolSet: NAME`.")
    texts: list[Path] = []
    if "system" in fields:
        fields["system"] = _blocks(fields["system"], path.parent, texts)
    for message in fields["messages"] if isinstance(fields.get("messages"), list) else ():
        if isinstance(message, dict) and "content" in message:
            message["content"] = _blocks(message["content"], path.parent, texts)

    stem = fields.get("toolSet")
    if not isinstance(stem, str) or "@" in stem:
        return PromptFile(path, name, prompt_content(fields), fields.get("note", ""), None, texts)
    tool_set = _tool_set_beside(path, stem)
    content = prompt_content(fields | {"toolSet": f"{tool_set.name}@1"})
    del content["toolSet"]
    return PromptFile(path, name, content, fields.get("note", ""), tool_set, texts)


def _tool_set_beside(prompt: Path, stem: str) -> ToolSetFile:
    if path := definitions(prompt.parent).get(stem):
        with _errors_naming(path):
            name, fields = _fields(path)
            if _is_tool_set(fields):
                return _tool_set(path, name, fields)
    raise Invalid(f"there is no tool set {stem}.yaml beside it. To use one that is published, write {stem}@VERSION.")


def _blocks(value: Any, folder: Path, texts: list[Path]) -> list[Any]:
    """Adds each file that it reads to `texts`."""
    return [_block(block, folder, texts) for block in (value if isinstance(value, list) else [value])]


def _block(block: Any, folder: Path, texts: list[Path]) -> Any:
    if not isinstance(block, dict):
        block = {"text": "" if block is None else block}
    match block:
        case {"file": str(name), **options} if options in _TEXT_OPTIONS:
            # A file that is pushed from CI must not be able to publish whatever else is on that machine.
            path = folder / name.replace("\\", "/")
            if "\0" in name or not path.resolve().is_relative_to(folder.resolve()):
                raise Invalid(f"{name} is outside the prompt's folder.")
            with _errors_naming(path):
                if not (text := read_text(path)).strip():
                    raise Invalid("it is empty.")
            texts.append(path)
        case {"text": str(text), **options} if options in _TEXT_OPTIONS:
            pass
        case _:
            return block
    return {"text": trimmed(text) if options.get("trim", True) else text}


def read_text(path: Path) -> str:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise Invalid(f"it is {size:,} bytes. The limit is {MAX_FILE_BYTES:,}.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise Invalid("it is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise Invalid(f"{error.strerror}.") from None


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise Invalid(f"{path}: {error}") from None
