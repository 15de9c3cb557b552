"""Codex from npm, in a new home, with all but its model calls turned off."""

import json
import subprocess
import uuid

import pytest

from tests.clients.records import assert_each_reads_the_one_before, calls_in
from tests.support.bodies import filler


@pytest.fixture
def codex(server, bare_shell, tmp_path):
    """Runs each prompt as a turn of one thread. Gives Codex's items, and the gateway's records."""
    conversation, project = uuid.uuid4().hex, tmp_path / "project"
    project.mkdir()
    # The emulated model calls the tool that the prompt names, with "emulated" for every string: here, the command.
    (project / "emulated").write_text(f"#!/bin/sh\necho {filler(1000, 'notes')}")
    (project / "emulated").chmod(0o755)
    provider = (
        f'{{name = "Cachegate", base_url = "{server.url}/v1", env_key = "CACHEGATE_KEY", '
        f'http_headers = {{x-cachegate-conversation = "{conversation}"}}}}'
    )

    def run(model, *prompts, **settings):
        settings |= {"model_provider": "cachegate", "model_providers.cachegate": provider, "allow_login_shell": "false"}
        command = ["codex", "exec", "--json", "--skip-git-repo-check", f"--model={model}"]
        command += [f"--config={name}={value}" for name, value in settings.items()]
        events = []
        for number, prompt in enumerate(prompts):
            done = subprocess.run(
                [*command, *["resume", "--last"] * bool(number), prompt],
                env=bare_shell | {"PATH": f"{project}:{bare_shell['PATH']}"},
                cwd=project,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=60,
            )
            assert done.returncode == 0, done.stdout + done.stderr
            events += map(json.loads, done.stdout.splitlines())
        return [event["item"] for event in events if event["type"] == "item.completed"], calls_in(server, conversation)

    return run


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("claude-sonnet-5", {}),
        ("claude-opus-5-5", {"model_reasoning_effort": "high"}),
        ("us.openai.gpt-5.6-sol", {}),
    ],
)
def test_two_prompts_with_a_command_each(codex, model, settings):
    items, calls = codex(model, *["Use exec_command on the notes."] * 2, **settings)

    assert [item["exit_code"] for item in items if item["type"] == "command_execution"] == [0, 0]
    assert items[-1]["text"].startswith("This is an emulated reply")
    assert [(call["status"], call["streamed"]) for call in calls] == [(200, True)] * 4
    assert_each_reads_the_one_before(calls)
