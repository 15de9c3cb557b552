"""The examples in docs/how-to/identities.md, run as they are written, through a change of token."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.clients.test_docs import KEY_NAMES
from tests.support.gateway import SONNET
from tests.support.issuer import issuer_server  # noqa: F401

PAGE = (Path(__file__).parents[2] / "docs/how-to/identities.md").read_text()
HELPER, *RECIPES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
HELLO = [{"role": "user", "content": "Hello"}]
CALLS = {
    "boto3": lambda client: client.converse(modelId=SONNET, messages=[{"role": "user", "content": [{"text": "Hi"}]}]),
    "anthropic": lambda client: client.messages.create(model="claude-sonnet-5", max_tokens=50, messages=HELLO),
    "openai": lambda client: client.chat.completions.create(model="claude-sonnet-5", messages=HELLO),
}


@pytest.fixture(scope="module")
def listed(server, issuer_server):  # noqa: F811
    (file := server.output.with_name("teams.toml")).write_text(issuer_server.identity())
    subprocess.run([sys.executable, "-m", "cachegate", "teams", "apply", file, "--data", file.parent], check=True)
    return issuer_server


@pytest.fixture
def issuer(listed, monkeypatch):
    listed.reset()
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", listed.url)
    for name in (*KEY_NAMES, "CACHEGATE_KEY"):
        monkeypatch.delenv(name)
    return listed


@pytest.mark.parametrize(("sdk", "recipe"), list(zip(CALLS, RECIPES, strict=True)), ids=list(CALLS))
def test_a_python_client_outlives_its_first_token(sdk, recipe, issuer):
    def call():
        assert "This is an emulated reply" in str(CALLS[sdk](program["client"]))

    now = time.time()
    exec(HELPER + recipe, program := {})
    program["time"] = SimpleNamespace(time=lambda: now)
    issuer.clock = lambda: now - 300  # What STS gave five minutes ago.
    with pytest.raises(Exception, match="The token has expired"):
        call()
    issuer.clock, program["time"].time = time.time, lambda: now + 240
    call()
    call()
    assert len(issuer.sts_requests) == 2


@pytest.mark.parametrize("code", re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL), ids=["bedrock", "anthropic"])
def test_claude_code_replaces_a_token_that_has_expired(code, issuer, bare_shell, tmp_path):
    issuer.clock = lambda: time.time() - (900 if len(issuer.sts_requests) == 1 else 0)
    shell = {name: value for name, value in bare_shell.items() if name not in (*KEY_NAMES, "CACHEGATE_KEY")}
    shell |= {name: os.environ[name] for name in ("AWS_ENDPOINT_URL_STS", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    if "USE_BEDROCK" in code:  # In this mode only its timer, of five minutes unless set, brings a new token.
        shell["CLAUDE_CODE_API_KEY_HELPER_TTL_MS"] = "2000"
    shell["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{shell['PATH']}"
    done = subprocess.run(
        ["sh", "-c", code.replace("\nclaude ", "\nexec claude ")],
        env=shell,
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )

    assert "This is an emulated reply" in done.stdout, done
    assert len(issuer.sts_requests) > 1
