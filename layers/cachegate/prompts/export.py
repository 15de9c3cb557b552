"""Writes published versions as the files that `files` reads, so that pushing them makes no new version.

Each YAML file opens with a checksum of what was written. A later pull replaces only files that still match theirs,
and leaves alone those that already have the published content, however they are laid out.
"""

import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from cachegate import jsontext
from cachegate.errors import Conflict, Invalid
from cachegate.jsontext import Json
from cachegate.prompts import files, yamltext
from cachegate.prompts.files import Definition
from cachegate.prompts.items import NAME, Kind

MAX_INLINE_CHARACTERS = 300
_HEADER = "# Pulled from {name}@{version}. Checksum: {checksum}\n"
_HEADER_PATTERN = re.compile(r"# Pulled from \S+ Checksum: (\w+)\n")
# Windows reserves device names and drops a final dot, and a folder named *.yaml would be read as a prompt file.
_UNUSABLE_STEM = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(ya?ml)?", re.IGNORECASE)

Result = Literal["new", "updated", "unchanged"]


class Pulled(NamedTuple):
    kind: Kind
    name: str
    version: int
    path: Path
    result: Result


def export(versions: Sequence[Json], folder: Path, *, force: bool = False) -> list[Pulled]:
    """`versions` are as the management API gives them. If any cannot be written, none is."""
    local = _readable(folder)
    names = _file_names(versions, files.definitions(folder), local)
    tool_sets = {version["name"]: version["version"] for version in versions if _kind(version) == "tool-set"}
    stems = {f"{name}@{number}": Path(names["tool-set", name]).stem for name, number in tool_sets.items()}
    layouts = [_layout(version, names[_identity(version)], stems) for version in versions]
    _check_round_trip(versions, layouts, tool_sets)

    pulled, changed = [], []
    writes: dict[Path, str] = {}
    replaced: set[Path] = set()
    for version, layout in zip(versions, layouts, strict=True):
        path = folder / names[_identity(version)]
        file = local.get(path)
        result: Result = "updated" if path.exists() else "new"
        if file and _matches(file, version, tool_sets):
            result = "unchanged"
        else:
            shared = {text for other in local.values() if other is not file for text in other.texts}
            # What an earlier pull wrote may be replaced, unless it was edited or another prompt uses it.
            own = {path, *file.texts} - shared if file and _is_unedited(file) else set()
            wanted = {folder / name: text for name, text in layout.items()}
            changed += [each for each, text in wanted.items() if _differs(folder, each, text) and each not in own]
            writes |= wanted
            replaced |= own
        pulled.append(Pulled(*_identity(version), version["version"], path, result))
    if changed and not force:
        listed = ", ".join(map(str, changed))
        raise Conflict(f"Nothing was written, because {listed} would lose local changes. To overwrite, add --force.")
    _write(writes)
    for path in replaced - writes.keys():
        path.unlink()
    return pulled


def text_files(folder: Path) -> set[Path]:
    """The text files that the folder's prompts name."""
    return {path for file in _readable(folder).values() for path in file.texts}


def _kind(version: Json) -> Kind:
    return "prompt" if "system" in version else "tool-set"


def _identity(version: Json) -> tuple[Kind, str]:
    return _kind(version), version["name"]


def _readable(folder: Path) -> dict[Path, Definition]:
    found = {}
    for path in files.definitions(folder).values():
        with suppress(Invalid):
            found[path] = files.read_file(path)
    return found


def _file_names(
    versions: Sequence[Json], existing: Mapping[str, Path], local: Mapping[Path, Definition]
) -> dict[tuple[Kind, str], str]:
    """A prompt and a tool set may share a name, and many file systems ignore case, so some files get a number."""
    names = {(file.kind, file.name): path.name for path, file in local.items()}
    taken = {path.stem.lower() for path in local}
    for kind, name in sorted(set(map(_identity, versions)) - names.keys()):
        if not re.fullmatch(NAME, name):
            raise Invalid(f"The gateway gave {name!r} as a name, which is not one.")
        base = f"{name.replace('.', '_')}_" if _UNUSABLE_STEM.fullmatch(name) else name
        candidates = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
        stem = next(each for each in candidates if each.lower() not in taken)
        taken.add(stem.lower())
        names[kind, name] = existing[stem].name if stem in existing else f"{stem}.yaml"
    return names


def _layout(version: Json, file_name: str, tool_set_stems: Mapping[str, str]) -> dict[str, str]:
    """The text of each of a version's files, by its path in the folder. The YAML file is first."""
    stem, texts = Path(file_name).stem, {}

    def blocks(stored: Sequence[Json], place: str) -> list[Json]:
        return [block_of(block, f"{stem}/{place}-{index}.md") for index, block in enumerate(stored)]

    def block_of(block: Json, path: str) -> Json:
        text = block.get("text", "")
        trim = {} if files.trimmed(text) == text else {"trim": False}
        # Reading a file drops a BOM and turns CR into LF, so text that has them stays in the YAML, escaped.
        if len(text) <= MAX_INLINE_CHARACTERS or "\r" in text or text.startswith("\ufeff"):
            return block | trim
        texts[path] = text if trim else f"{text}\n"
        return {"file": path} | trim

    fields = {
        "name": version["name"] if version["name"] != stem else None,
        "note": version["note"],
        "tools": version.get("tools"),
        "toolSet": tool_set_stems.get(version.get("toolSet", ""), version.get("toolSet")),
        "variables": version.get("variables") or None,
        "defaults": version.get("defaults") or None,
        "system": blocks(version["system"], "system") if "system" in version else None,
        "messages": [
            {"role": message["role"], "content": blocks(message["content"], f"message-{turn}")}
            for turn, message in enumerate(version.get("messages", ()))
        ]
        or None,
    }
    body = yamltext.dumps({name: value for name, value in fields.items() if value is not None})
    header = _HEADER.format(**version, checksum=_checksum([body, *texts.values()]))
    return {file_name: header + body} | texts


def _check_round_trip(versions: Sequence[Json], layouts: Sequence[dict[str, str]], tool_sets: dict[str, int]) -> None:
    """Checks that the files read back as the same content. What was published through the API may be too large."""
    with TemporaryDirectory() as scratch:
        _write({Path(scratch, name): text for layout in layouts for name, text in layout.items()})
        for version, (name, *_) in zip(versions, layouts, strict=True):
            if not _matches(files.read_file(Path(scratch, name)), version, tool_sets):
                raise Invalid(f"{version['name']}@{version['version']} cannot be written as a file without change.")


def _matches(file: Definition, version: Json, tool_sets: Mapping[str, int]) -> bool:
    """Whether pushing the file would give this version's content. As JSON text, because key order counts."""
    body, fields = file.body(tool_sets), ("system", "variables", "defaults", "messages", "toolSet", "tools")
    return all(jsontext.dumps(body.get(each) or None) == jsontext.dumps(version.get(each) or None) for each in fields)


def _is_unedited(file: Definition) -> bool:
    """Whether the file and its texts still match the checksum that a pull wrote."""
    text = files.read_text(file.path)
    header = _HEADER_PATTERN.match(text)
    return header is not None and header[1] == _checksum([text[header.end() :], *map(files.read_text, file.texts)])


def _checksum(texts: Sequence[str]) -> str:
    return hashlib.sha256(jsontext.dumps(texts)).hexdigest()[:12]


def _differs(folder: Path, path: Path, text: str) -> bool:
    """Whether writing the text would replace other content. Raises Invalid if the path cannot be written."""
    if not path.resolve().is_relative_to(folder.resolve()):
        raise Invalid(f"Nothing was written, because {path} is a link that leads outside the folder.")
    if path.is_dir() or path.parent.is_file():
        raise Invalid(f"Nothing was written, because {path if path.is_dir() else path.parent} is in the way.")
    return path.exists() and path.read_bytes() != text.encode()


def _write(texts: Mapping[Path, str]) -> None:
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
