"""`cachegate serve`, used as its own output says to."""

import json
import os
import ssl
import subprocess
import sys

import pytest
import trustme
from botocore.httpsession import get_cert_path

from cachegate.local.tls import bundle_with, certificates
from tests.support.bodies import MANUAL, request
from tests.support.gateway import SONNET, serving
from tests.support.issuer import issuing

PROGRAM = f"""
import boto3, httpx, json, os, requests, sys, urllib3
for url in sys.argv[1:]:
    httpx.get(url)
    requests.get(url)
    urllib3.PoolManager(ca_certs=os.environ["AWS_CA_BUNDLE"]).request("GET", url)
client, body = boto3.client("bedrock-runtime"), json.load(sys.stdin)
client.converse(modelId="{SONNET}", **body)
events = list(client.converse_stream(modelId="{SONNET}", **body)["stream"])
print(events[-1]["metadata"]["usage"]["cacheReadInputTokens"])
"""


def test_stock_boto3_needs_only_the_lines_that_it_prints_and_still_trusts_what_it_did(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(own := tmp_path / "own.pem")
    with serving(tmp_path / "my data", tls=True, keys=()) as server, issuing(tls) as other:
        assert server.http.get("/health").status_code == 200
        script = f'{server.output.read_text() * 2}\nexec "$0" -c "$@"'  # People paste the lines again.
        read = subprocess.check_output(
            ["sh", "-euc", script, sys.executable, PROGRAM, other.url, server.url],
            input=json.dumps(request()).encode(),
            env=os.environ | {"SSL_CERT_FILE": str(own)},  # Only the client's shell knows this authority.
        )
    assert int(read) > 3000
    lines = [json.loads(line) for line in server.output.read_text().splitlines() if line.startswith("{")]
    assert [line["CacheReadTokens"] for line in lines] == [0, int(read)]


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CONFIG_FILE"])
def test_the_bundle_has_the_public_authorities_and_the_users_own_once_each(tmp_path, monkeypatch, variable):
    ours, own, profile = certificates(tmp_path).authority, tmp_path / "own.pem", tmp_path / "config"
    trustme.CA().cert_pem.write_to_path(own)
    profile.write_text(f"[default]\nca_bundle = {own}")
    monkeypatch.setenv(variable, str(profile if variable == "AWS_CONFIG_FILE" else own))
    first = bundle_with(ours).read_bytes()
    monkeypatch.undo()
    bundle = bundle_with(ours)
    assert bundle.read_bytes() == first

    def trusted(file):
        return set(ssl.create_default_context(cafile=file).get_ca_certs(binary_form=True))

    assert trusted(bundle) >= trusted(ours) | trusted(own) | trusted(get_cert_path(True))


def test_prompts_and_usage_outlive_a_restart(tmp_path):
    with serving(tmp_path) as server:
        server.publish("pilot", system=[MANUAL])
        server.converse(request(system=()), prompt="pilot")
    with serving(tmp_path) as server:
        assert server.converse(request(system=()), prompt="pilot").headers["x-cachegate-prompt"] == "pilot@1"
        assert [(row["key"], row["requests"]) for row in server.get("/v1/usage")["items"]] == [("pilot@1", 2)]


def test_a_port_in_use_is_a_short_message(tmp_path):
    with serving(tmp_path) as server:
        port = server.url.rpartition(":")[2]
        command = [sys.executable, "-m", "cachegate", "serve", f"--port={port}", f"--data={tmp_path}"]
        second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (second.returncode, second.stderr.count("\n"), "--port" in second.stderr) == (1, 1, True)
