"""A stage's two functions, each in a process that can import nothing but its assets, behind the stage's own routes.

Lambda Web Adapter cannot be had here, so the gateway is called at the port that the adapter would call. Nor can
Docker, so the container is its Dockerfile's command, on the files that the image would have.
"""

import json
import logging
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import boto3
import httpx
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from cachegate.local.emulator import Emulator
from infra import assets
from tests.admin.events import proxy_event
from tests.infra import iam
from tests.support.terminal import Terminal

_PARTS = ("gateway", "admin", "container")
_RUNTIME = """
import importlib, json, sys
module, name = sys.argv[1].split(".")
handler = getattr(importlib.import_module(module), name)
for line in sys.stdin:
    print(json.dumps(handler(json.loads(line), None)), flush=True)
"""


class _Bedrock(Emulator):
    """Also keeps the requests for the account's settings, which the emulator leaves out of `received`."""

    def __init__(self, **options):
        super().__init__(**options)
        self.asked_for_retention = set()

    def _respond(self, connection, body):
        if connection.path == "/data-retention":
            self.asked_for_retention.add(_signer(connection.headers))
        super()._respond(connection, body)


class Functions(httpx.BaseTransport):
    """Each function signs with its own name as the access key, which is how its requests are told apart."""

    def __init__(self, stage, folder, stack):
        self._stage, self._folder, self._stack = stage, folder, stack
        self._needs, self._lock = defaultdict(set), threading.Lock()
        self._queued = set()
        """The threads whose requests moto has yet to take up."""
        self.called = set()
        self.ca_bundle = folder / "authority.pem"
        self.assumed = {}
        """The role and the external id behind each access key that STS has given out."""
        self.bedrock = stack.enter_context(_Bedrock(keep=1000))
        self.aws_url = self._serve_moto()
        self._make_state()
        # Without `site`, Python has no installed packages: not even boto3, which Lambda would have had.
        (folder / "python3").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -S "$@"\n')
        (folder / "python3").chmod(0o755)
        self._port = _free_port()
        self.task_credentials = {"Token": "first", "lasts": timedelta(minutes=5)}
        """What ECS gives the container. The SDK renews any that have under ten minutes left."""
        self.gateway_url = f"http://127.0.0.1:{self._port}"
        self._admin = self._start(
            "admin", ["python3", "-c", _RUNTIME], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._gateway = self._start("gateway", [], stdout=stack.enter_context((folder / "metrics").open("w")))
        self._http = stack.enter_context(httpx.HTTPTransport(verify=False))
        readiness = stage.function("gateway")["Environment"]["Variables"]["AWS_LWA_READINESS_CHECK_PATH"]
        self._await(self._gateway, self.gateway_url + readiness)

    def start_container(self):
        """Returns its URL."""
        (definition, image), port = self._stage.container(), _free_port()
        dockerfile = (image / "Dockerfile").read_text()
        variables = dict(re.findall(r"^ENV (\w+)=(.+)", dockerfile, re.MULTILINE))
        variables |= {one["Name"]: one["Value"] for one in definition["Environment"]}
        copied = {place: image / source for source, place in re.findall(r"^COPY (\S+) (\S+)", dockerfile, re.MULTILINE)}
        # The image's compiled libraries are for another machine, so this one's come first.
        opt = f"{_dependencies() / 'python'}{os.pathsep}{copied['/opt/python']}"
        task = copied[re.search("^WORKDIR (.+)", dockerfile, re.MULTILINE)[1]]
        own = {
            "CACHEGATE_ADDRESS": "127.0.0.1",
            "CACHEGATE_PORT": str(port),
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.aws_url}/task-credentials",
        }
        command = json.loads(re.search("^CMD (.+)", dockerfile, re.MULTILINE)[1])
        output = self._stack.enter_context((self._folder / "container").open("w"))
        self.container = self._run(command, task, variables | own, opt, stdout=output)
        url = f"http://127.0.0.1:{port}"
        self._await(self.container, url + self._stage.one("ElasticLoadBalancingV2::TargetGroup")["HealthCheckPath"])
        return url

    def operator(self, line, *more):
        terminal = Terminal("", "", AWS_ENDPOINT_URL=self.aws_url, AWS_DEFAULT_REGION=self._stage.region)
        return terminal(line, *more, f"--env={self._stage.name}")

    def new_team(self, team, *scopes, role=None):
        """Returns its key."""
        self.operator(f"teams create {team} --rate 100000 --budget 1000 --role {role or 'none'}")
        made = self.operator(f"keys create {team} --json", *(f"--scope={one}" for one in scopes))
        return re.search(r'"secret": "(.+?)"', made)[1]  # Notices come with the JSON, so Terminal.json will not do.

    def needs(self, part):
        """`part` is a function's name, or a role's ARN."""
        with self._lock:
            needs = set(self._needs[part])
        if part in {self.assumed.get(key, [key])[0] for key in self.bedrock.asked_for_retention.copy()}:
            needs.add(iam.Need("bedrock:GetAccountDataRetention", "*"))
        for request in list(self.bedrock.received):
            signer, region = self.sender(request)
            if signer == part:
                needs.update(iam.of_bedrock_request(self._stage.in_region(region), request.path, request.body))
        return needs

    def sender(self, request):
        """The function or the role that signed a request to Bedrock, and the Region that it was for."""
        signer = _signer(request.headers)
        return self.assumed.get(signer, [signer])[0], request.headers["authorization"].split("/")[2]

    def metrics(self, output="metrics"):
        return [json.loads(line) for line in (self._folder / output).read_text().splitlines()]

    def handle_request(self, request):
        target = request.url.raw_path.decode()
        self.called.add((request.method, path := target.partition("?")[0]))
        if self._stage.target(request.method, path) == "gateway":
            request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=request.url.port or self._port)
            return self._http.handle_request(request)
        event = proxy_event(request.method, target, dict(request.headers), request.read().decode() or None)
        reply = self._invoke_admin(json.dumps(event))
        return httpx.Response(reply["statusCode"], text=reply["body"])

    def run_schedule(self):
        (target,) = self._stage.one("Events::Rule")["Targets"]
        self._invoke_admin(target["Input"])

    def _invoke_admin(self, event):
        self._await_moto()
        print(event, file=self._admin.stdin, flush=True)
        return json.loads(self._admin.stdout.readline())

    def _serve_moto(self):
        moto = DomainDispatcherApplication(create_backend_app)

        @Request.application
        def recording(request):
            if request.path == "/task-credentials":
                expiry = (datetime.now(UTC) + self.task_credentials["lasts"]).isoformat()
                keys = {"AccessKeyId": "container", "SecretAccessKey": "testing", "Expiration": expiry}
                return Response(json.dumps(keys | {"Token": self.task_credentials["Token"]}))
            self._queued.add(threading.current_thread())
            with self._lock:
                self._queued.discard(threading.current_thread())
                signer, data = _signer(request.headers), request.get_data()
                sts = dict(parse_qsl(data.decode())) if "/sts/" in request.headers["authorization"] else None
                if signer in _PARTS and sts:
                    self._needs[signer].add(iam.Need(f"sts:{sts['Action']}", sts["RoleArn"]))
                elif signer in _PARTS:
                    body = json.loads(request.get_data())
                    self._needs[signer].update(iam.of_json_request(self._stage, request.headers["x-amz-target"], body))
                replay = Request.from_values(method="POST", headers=list(request.headers), data=request.get_data())
                response = Response.from_app(moto, replay.environ, buffered=True)
                if sts and (key := re.search("<AccessKeyId>(.+?)<", response.get_data(as_text=True))):
                    self.assumed[key[1]] = sts["RoleArn"], sts["ExternalId"]
                return response

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, recording, threaded=True)
        server.socket.listen(1024)  # 200 calls at once open more connections than the default queue holds.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.port}"

    def _await_moto(self):
        """Moto takes one request at a time. After a burst, a read behind its queue would time out on a busy machine."""
        while self._queued:
            time.sleep(0.01)

    def _make_state(self):
        stage = self._stage
        dynamodb, secrets = (
            boto3.client(name, stage.region, endpoint_url=self.aws_url) for name in ("dynamodb", "secretsmanager")
        )
        for table in stage.all("DynamoDB::Table").values():
            shape = ("TableName", "KeySchema", "AttributeDefinitions", "BillingMode")
            dynamodb.create_table(**{name: table[name] for name in shape})
        secrets.create_secret(Name=stage.one("SecretsManager::Secret")["Name"], SecretString="generated")

    def _start(self, part, runtime, **streams):
        stage, function = self._stage, self._stage.function(part)
        task = stage.asset(function["Code"])
        here, ours = _dependencies(), stage.all("Lambda::LayerVersion")
        layers = [stage.asset(ours[name]["Content"]) for name in function["Layers"] if name in ours]
        opt = os.pathsep.join(str((here if one == stage.layer("dependencies") else one) / "python") for one in layers)
        # The Python runtime finds the layers by itself. Under the adapter, only the template can say where they are.
        variables = ({"PYTHONPATH": "/opt/python"} if runtime else {}) | function["Environment"]["Variables"]
        variables |= {"AWS_LWA_PORT": str(self._port), "AWS_ACCESS_KEY_ID": part, "AWS_SECRET_ACCESS_KEY": "testing"}
        command = [*runtime, function["Handler"]] if runtime else [task / function["Handler"]]
        return self._run(command, task, variables, opt, **streams)

    def _run(self, command, task, variables, opt, **streams):
        stage = self._stage
        environment = {
            name: value.replace("/opt/python", opt).replace("/var/task", str(task)) for name, value in variables.items()
        } | {
            "PATH": str(self._folder),
            "SSL_CERT_FILE": str(self.ca_bundle),
            "AWS_REGION": stage.region,
            "AWS_DEFAULT_REGION": stage.region,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ENDPOINT_URL": self.aws_url,
            "AWS_ENDPOINT_URL_BEDROCK": self.bedrock.url,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.bedrock.url,
        }
        process = self._stack.enter_context(subprocess.Popen(command, cwd=task, env=environment, **streams))
        self._stack.callback(process.kill)
        return process

    def _await(self, process, url):
        deadline = time.monotonic() + 120
        while True:
            try:
                reply = self._http.handle_request(httpx.Request("GET", url))
            except httpx.ConnectError:
                assert process.poll() is None, "the gateway did not start"
                assert time.monotonic() < deadline
                time.sleep(0.05)
            else:
                assert reply.read() == b'{"status":"ok"}'
                return


def _dependencies():
    return assets.dependencies("{}.{}".format(*sys.version_info), platform=None)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _signer(headers):
    return re.search(r"Credential=(\w+)/", headers["authorization"])[1]


@contextmanager
def started(stage, folder):
    with ExitStack() as stack:
        yield Functions(stage, folder, stack)
