"""Builds the Lambda layers, function code and the image's files, from the lock file and without Docker."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[1]
PYTHON = "3.13"
MODELS_FILE = "models.toml"

_PACKAGE = ROOT / "layers" / "cachegate"
_NOT_ON_LAMBDA = {"__main__.py", "advice", "cli", "local", "plugin"}
# botocore's models of all other services are a third of the layer. STS is here for credentials that assume a role.
_AWS_SERVICES = {"bedrock", "bedrock-runtime", "dynamodb", "secretsmanager", "sns", "sts"}


@cache
def dependencies(python: str = PYTHON, platform: str | None = "aarch64-manylinux2014") -> Path:
    """The layer of third-party packages. It is separate so that a change to Cachegate uploads little.

    With no platform it is built for this machine.
    """
    requirements = _uv("export", "--frozen", "--only-group=layer", "--no-header", "--no-annotate")

    def install(folder: Path) -> None:
        target = [f"--python-version={python}", *([f"--python-platform={platform}"] if platform else [])]
        _uv(
            *("pip", "install", "--requirements=-", "--require-hashes", "--only-binary=:all:", "--link-mode=copy"),
            *(f"--target={folder / 'python'}", *target),
            stdin=requirements,
        )
        shutil.rmtree(folder / "python" / "bin")  # Scripts, which name this machine's interpreter.
        for service in (folder / "python" / "botocore" / "data").iterdir():
            if service.is_dir() and service.name not in _AWS_SERVICES:
                shutil.rmtree(service)
        if python == PYTHON:
            _compile(folder)

    return _build_once("dependencies", [f"{requirements} {python} {platform}".encode()], install)


@cache
def package() -> Path:
    """The layer that holds Cachegate."""
    files = {
        Path("python/cachegate", name): path for name, path in _files(_PACKAGE) if name.parts[0] not in _NOT_ON_LAMBDA
    }

    def copy(folder: Path) -> None:
        _copy(files, folder)
        _compile(folder)

    return _build_once("package", _contents(files), copy)


def function(name: str, models_file: Path | None) -> Path:
    """A function's entry point, with the operator's table of models if there is one."""
    files = dict(_files(ROOT / "lambdas" / name))
    if models_file:
        files[Path(MODELS_FILE)] = models_file
    return _build_once(name, _contents(files), lambda folder: _copy(files, folder))


def image(models_file: Path | None, base_image: str) -> Path:
    """All that Docker needs to build the container: both layers, the entry point and the Dockerfile."""
    parts = [(dependencies(), "."), (package(), "."), (function("container", models_file), "task")]

    def gather(folder: Path) -> None:
        for source, place in parts:
            shutil.copytree(source, folder / place, copy_function=os.link, dirs_exist_ok=True)
        dockerfile = folder / "task" / "Dockerfile"
        (folder / "Dockerfile").write_text(dockerfile.read_text().replace("FROM BASE_IMAGE", f"FROM {base_image}"))
        dockerfile.unlink()

    return _build_once("image", [base_image.encode(), *(source.name.encode() for source, _ in parts)], gather)


def _build_once(name: str, inputs: Iterable[bytes], build: Callable[[Path], None]) -> Path:
    """Build a folder under `build/`, unless one exists for the same inputs and tools. It appears atomically."""
    tools = [Path(__file__), Path(__file__).with_name("compile.mjs"), ROOT / "package.json"]
    digest = hashlib.sha256(repr([*inputs, *(tool.read_bytes() for tool in tools)]).encode())
    folder = ROOT / "build" / f"{name}-{digest.hexdigest()[:16]}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, name)
            build(draft)
            _make_readable(draft)
            if not folder.exists():  # Another synthesis may have finished first.
                draft.rename(folder)
    return folder


def _files(folder: Path) -> list[tuple[Path, Path]]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.parent.name != "__pycache__")
    return [(path.relative_to(folder), path) for path in paths]


def _contents(files: dict[Path, Path]) -> list[bytes]:
    return [part for name, source in files.items() for part in (name.as_posix().encode(), source.read_bytes())]


def _copy(files: dict[Path, Path], folder: Path) -> None:
    for name, source in files.items():
        copy = folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)


def _make_readable(folder: Path) -> None:
    """Set every mode whatever the umask: a zip keeps them, and Lambda runs as a user who does not own the files."""
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.suffix == ".sh" else 0o644)


def _compile(layer: Path) -> None:
    """Add bytecode to a layer. Lambda cannot write it there, so every cold start would compile every import."""
    if not (ROOT / "node_modules" / "pyodide").exists():
        sys.exit("The layers cannot be compiled yet. Run `make cdk` first.")
    subprocess.run(["node", Path(__file__).with_name("compile.mjs"), PYTHON, layer / "python"], check=True)


def _uv(*arguments: str, stdin: str | None = None) -> str:
    command = [find_uv_bin(), *arguments, "--quiet", f"--python={sys.executable}"]
    return subprocess.run(command, cwd=ROOT, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout
