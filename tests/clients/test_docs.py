"""The examples in docs/how-to/clients.md, run as they are written."""

import json
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import anthropic
import boto3
import openai
import pytest

from tests.clients.records import calls_in

PAGE = (Path(__file__).parents[2] / "docs/how-to/clients.md").read_text()
KEY_NAMES = ("AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_API_KEY", "OPENAI_API_KEY")


def examples(language):
    return [
        pytest.param(code, id=section.partition("\n")[0])
        for section in PAGE.split("\n## ")
        for code in re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    ]


@pytest.fixture
def counted(server):
    """The example's option must arrive too."""
    before = len(calls_in(server, "example"))
    yield
    assert {call["status"] for call in calls_in(server, "example")[before:]} == {200}


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example(code, counted, monkeypatch, capsys):
    for name in KEY_NAMES:
        monkeypatch.delenv(name)
    exec(code, {})

    assert "This is an emulated reply" in capsys.readouterr().out


@pytest.mark.parametrize("code", examples("sh"))
def test_a_shell_example(code, counted, bare_shell, tmp_path):
    shell = {name: value for name, value in bare_shell.items() if name not in KEY_NAMES}
    output = subprocess.check_output(
        ["sh", "-c", code], env=shell, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True, timeout=60
    )

    assert "This is an emulated reply" in output


@pytest.mark.parametrize("code", examples("js"))
def test_a_javascript_example(code, counted, monkeypatch):
    for name in KEY_NAMES:
        monkeypatch.delenv(name)
    command = ["node", "--input-type=module", "--eval", code]
    output = subprocess.check_output(command, cwd=Path(__file__).parent / "javascript", text=True, timeout=60)

    assert "This is an emulated reply" in output


def test_the_lines_that_the_server_prints_are_enough_for_the_sdks(server):
    assert boto3.Session().client("bedrock-runtime").meta.endpoint_url == server.url
    for client in anthropic.Anthropic(), anthropic.AnthropicBedrock():
        assert (str(client.base_url).rstrip("/"), client.api_key) == (server.url, server.key)
    assert "claude-sonnet-5" in [model.id for model in openai.OpenAI().models.list()]


def test_the_page_names_the_versions_that_are_tested():
    pinned = {}
    for package in Path(__file__).parent.glob("*/package.json"):
        pinned |= json.loads(package.read_text())["devDependencies"]
    python = ("boto3", "anthropic", "strands-agents", "pydantic-ai-slim", "langchain-aws", "openai", "langchain-openai")
    npm = ("@anthropic-ai/claude-code", "@aws-sdk/client-bedrock-runtime", "openai", "ai", "@anthropic-ai/bedrock-sdk")
    tested = [*map(version, (*python, "openai-agents", "dspy")), *map(pinned.get, (*npm, "@openai/codex"))]

    assert sorted(re.findall(r"\| ([\d.]+) \|", PAGE)) == sorted(tested)
