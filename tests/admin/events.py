"""The admin function, called with the events that API Gateway's REST proxy integration sends."""

import base64
import json
import re
from functools import cache
from typing import NamedTuple
from urllib.parse import parse_qsl

from jsonschema import Draft202012Validator

from cachegate.admin import app, openapi
from cachegate.planning.prices import Usage
from cachegate.teams import directory, keys
from cachegate.teams.authenticator import Authenticator
from cachegate.usage import items
from cachegate.usage.record import Record

PLAN = {"points": "system.0=5m", "repairs": [], "findings": []}


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def proxy_event(method, target, headers, body):
    path, _, query = target.partition("?")
    parameters = dict(parse_qsl(query, keep_blank_values=True))
    headers = {"Host": "abc123.execute-api.us-east-1.amazonaws.com", "X-Forwarded-Proto": "https", **headers}
    binary = isinstance(body, bytes)
    return {
        "resource": "/v1/{proxy+}",
        "path": path,
        "httpMethod": method,
        "headers": headers,
        "multiValueHeaders": {name: [value] for name, value in headers.items()},
        "queryStringParameters": parameters or None,
        "multiValueQueryStringParameters": {name: [value] for name, value in parameters.items()} or None,
        "pathParameters": {"proxy": path.removeprefix("/v1/")},
        "stageVariables": None,
        "requestContext": {
            "accountId": "123456789012",
            "apiId": "abc123",
            "httpMethod": method,
            "identity": {"sourceIp": "192.0.2.1"},
            "path": f"/prod{path}",
            "protocol": "HTTP/1.1",
            "requestId": "c6af9ac6-7b61-11e6-9a41-93e8deadbeef",
            "resourcePath": "/v1/{proxy+}",
            "stage": "prod",
        },
        "body": base64.b64encode(body).decode() if binary else body,
        "isBase64Encoded": binary,
    }


class Api:
    """Every answer is checked against the OpenAPI document."""

    def __init__(self, tables, clock):
        self.tables = tables
        self.clock = clock
        self.dry_runs = []
        self.use_activity(tables.activity)
        self.key = self.new_key("shop", "invoke", "manage")

    def use_activity(self, table):
        tables = self.tables._replace(activity=table)
        self.handler = app.build(tables, Authenticator(tables.registry, self.clock), self.dry_run, self.clock)

    def dry_run(self, *arguments):
        self.dry_runs.append(arguments)
        return PLAN

    def new_key(self, team, *scopes):
        if team not in directory.team_items(self.tables.registry):
            directory.create_team(self.tables.registry, directory.Team(team))
        return keys.create_key(self.tables.registry, team, self.clock(), scopes=scopes)[1]

    def __call__(self, request, body=None, *, key=None, headers=None, checked=True):
        method, target = request.split()
        headers = {"Authorization": f"Bearer {key or self.key}"} if headers is None else headers
        text = body if isinstance(body, str | bytes | None) else json.dumps(body, ensure_ascii=False)
        answer = self.handler(proxy_event(method, target, headers, text), None)
        headers = {name.lower(): value for name, (value,) in answer["multiValueHeaders"].items()}
        reply = Reply(answer["statusCode"], headers, answer["body"])
        if checked:
            _check_documented(method, target.partition("?")[0], reply)
        return reply

    def publish(self, text, name="support", **more):
        return self(f"POST /v1/prompts/{name}/versions", {"system": [{"text": text}], **more})

    def record(self, id, **fields):
        self.clock.advance(1)
        self.tables.activity.write(items.writes(record(id, self.clock(), **fields)))


def record(id, time, **fields):
    usual = {"team": "shop", "model": "claude", "workload": "chat", "outcome": "hit", "points": "system.0=5m"}
    figures = {"usage": Usage(input=100, read=800, write_5m=100, output=7), "cost_usd": 0.5, "saved_usd": 0.25}
    return Record(id=id, time=time, **usual | figures | fields)


@cache
def _document():
    return openapi.document(app.ROUTES)


def _check_documented(method, path, reply):
    for template, operations in _document()["paths"].items():
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path) and method.lower() in operations:
            response = operations[method.lower()]["responses"][str(reply.status)]
            schema = response["content"][reply.headers["content-type"]]["schema"]
            Draft202012Validator(schema | {"components": _document()["components"]}).validate(reply.json)
