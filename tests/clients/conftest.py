"""Every client here talks to a `cachegate serve` process, over TLS, with the settings that it prints."""

import os
import shlex
import socketserver
import threading
from pathlib import Path

import pytest

from tests.support.gateway import KEY, serving

QUIET_CODEX = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", metrics_exporter = "none", trace_exporter = "none" }

[features]
api_key_model_discovery = false
model_catalog_lookup = false
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for each module: a team whose one-off calls left writes unread stops writing first turns for a while."""
    with serving(tmp_path_factory.mktemp("server"), tls=True) as server:
        yield server


@pytest.fixture(scope="session")
def dead_end():
    """A proxy on loopback that notes what it is asked for and passes nothing on."""
    asked = []

    class Note(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Note) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}", asked
        proxy.shutdown()


@pytest.fixture(autouse=True)
def environment(server, dead_end, monkeypatch, tmp_path):
    """The client's shell. A test fails if its client tries any other host."""
    proxy, asked = dead_end
    printed = [line for line in server.output.read_text().splitlines() if line.startswith("export ")]
    settings = dict(shlex.split(line)[1].split("=", 1) for line in printed)
    settings |= dict.fromkeys(("AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CACHEGATE_KEY"), KEY)
    settings |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    settings |= {"AWS_ENDPOINT_URL": proxy}  # For any AWS service but the one that the server's lines name.
    settings |= {"LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    local_tables = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES")  # DSPy's LiteLLM.
    settings |= {f"LITELLM_LOCAL_{name}": "True" for name in local_tables} | {"DSPY_CACHEDIR": str(tmp_path / "dspy")}
    for name, value in {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1"}.items():
        settings |= {name: value, name.upper(): value}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    asked.clear()
    yield settings
    assert not asked


@pytest.fixture
def bare_shell(environment, tmp_path):
    """For Claude Code and Codex: nothing inherited, a new home, and no traffic but their model calls."""
    programs = [Path(__file__).parent / name / "node_modules/.bin" for name in ("claude-code", "codex")]
    assert all(folder.exists() for folder in programs), "run `make test-clients`"
    home = tmp_path / "home"
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").write_text(QUIET_CODEX)
    folders = {"HOME": home, "CLAUDE_CONFIG_DIR": home / ".claude", "TMPDIR": tmp_path}
    quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
    return (
        environment
        | {name: str(folder) for name, folder in folders.items()}
        | dict.fromkeys((*quiet, "DISABLE_AUTOUPDATER"), "1")
        | {"PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]])}
    )
