"""The local server over HTTP/2, with the AWS SDK for JavaScript."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.gateway import SONNET, serving

SCRIPT = """
import { BedrockRuntime } from "@aws-sdk/client-bedrock-runtime";

const [endpoint, modelId] = process.argv.slice(1);
// Node itself refuses a reply that comes while more than 10 MB of its request is still unsent.
const requestHandler = { disableConcurrentStreams: true, nodeHttp2ConnectOptions: { maxSessionMemory: 100 } };
const client = new BedrockRuntime({ region: "us-east-1", endpoint, maxAttempts: 1, requestHandler });
const ask = (text) => ({ modelId, messages: [{ role: "user", content: [{ text }] }] });
const streamed = async (text) => {
  for await (const event of (await client.converseStream(ask(text))).stream) if (event.metadata) return "whole";
};
const outcomes = await Promise.all(
  [
    ...Array.from({ length: 8 }, (_, number) => streamed(`Question ${number}`)),
    streamed("tide ".repeat(800_000)),
    client.converse(ask("tide ".repeat(7_000_000))),
    client.applyGuardrail({ guardrailIdentifier: "gr1", guardrailVersion: "1", source: "INPUT", content: [] }),
    client.listAsyncInvokes({}),
  ].map((call) => call.then((reply) => reply.action ?? reply, (error) => error.message)),
);
console.log(JSON.stringify(outcomes));
"""


@pytest.mark.parametrize("tls", [True, False], ids=["tls", "plain"])
def test_calls_at_once_large_bodies_and_errors(server, tmp_path, tls):
    def run(url):
        command = ["node", "--input-type=module", "--eval", SCRIPT, url, SONNET]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent / "javascript", timeout=60))

    if tls:
        *streams, too_large, guardrail, unserved = run(server.url)
    else:
        with serving(tmp_path) as plain:
            *streams, too_large, guardrail, unserved = run(plain.url)

    assert (streams, guardrail) == (["whole"] * 9, "NONE")
    assert "larger than the limit" in too_large
    assert "does not serve StartAsyncInvoke or ListAsyncInvokes" in unserved
