"""Calls every route of the stage `everything`, in each way that uses AWS differently."""

import base64
import json
from urllib.parse import quote

import httpx

from cachegate.local.emulator import Fault
from tests.support.bodies import POINT, assistant, request, text, tool, user

SONNET, HAIKU, NOVA = "eu.anthropic.claude-sonnet-4-6", "global.anthropic.claude-haiku-5-5", "amazon.nova-lite-v1:0"
GPT = "global.openai.gpt-5.6-luna"
_OWN = "arn:aws:bedrock:eu-west-1:111122223333"
LISTED_PROFILE = f"{_OWN}:application-inference-profile/a1b2c3d4e5f6"
UNLISTED_PROFILE = f"{_OWN}:application-inference-profile/f6e5d4c3b2a1"
TEAM_ROLE = "arn:aws:iam::777788889999:role/cachegate-globex"
_MESSAGES = {"max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
_INVOKE = _MESSAGES | {"anthropic_version": "bedrock-2023-05-31"}


class Walk:
    def __init__(self, functions):
        headers = {"x-api-key": functions.new_team("acme", "invoke", "manage", "observe")}
        self.http = httpx.Client(transport=functions, base_url="http://127.0.0.1", headers=headers, timeout=60)
        self._functions = functions

    def __call__(self, method, path, body=None, **options):
        headers = {f"x-cachegate-{name}": value for name, value in options.items()}
        reply = self.http.request(method, path, json=body, headers=headers)
        assert reply.is_success, reply.text
        return reply

    def model(self, model, operation, body, **options):
        return self("POST", f"/model/{quote(model, safe='')}/{operation}", body, **options)

    def everywhere(self):
        self._publish()
        reply = self._converse()
        self._other_dialects()
        self._other_upstreams()
        self._look_back(reply.headers["x-cachegate-request-id"])

    def _publish(self):
        self("POST", "/v1/tool-sets/port/versions", {"tools": [tool("tides")]})
        for label in ("first", "second"):
            self("POST", "/v1/prompts/pilot/versions", {"system": [text(2000, label)], "toolSet": "port@1"})
        self("PUT", "/v1/prompts/pilot/labels/prod", {"version": 2})
        self("PUT", "/v1/prompts/pilot/labels/trial", {"version": 1, "canary": {"version": 2, "percent": 5}})
        self("GET", "/v1/prompts/pilot/comparison?label=trial")
        self("DELETE", "/v1/prompts/pilot/labels/trial")
        self("POST", "/v1/prompts/pilot/versions/1/retire")
        for collection, name in (("prompts", "pilot"), ("tool-sets", "port")):
            for rest in ("", f"/{name}", f"/{name}/versions/1", f"/{name}/versions/1/text"):
                self("GET", f"/v1/{collection}{rest}")
        self("DELETE", "/v1/prompts/pilot/versions/1")
        self("POST", "/v1/tool-sets/port/versions", {"tools": [tool("winds")]})
        self("DELETE", "/v1/tool-sets/port/versions/2")
        for model in (SONNET, UNLISTED_PROFILE):
            self("POST", "/v1/plan", {"modelId": model, "request": request()}, prompt="pilot")

    def _converse(self):
        stored = {"prompt": "pilot", "conversation": "crossing"}
        first = self.model(SONNET, "converse", request(user("Ahoy"), system=()), **stored)
        turns = user("Ahoy"), assistant(*first.json()["output"]["message"]["content"]), user("And then?")
        self.model(SONNET, "converse-stream", request(*turns, system=()), **stored)
        for model in (HAIKU, NOVA, LISTED_PROFILE, UNLISTED_PROFILE):
            self.model(model, "converse", request())
        self.model(f"{_OWN}:prompt/PROMPT1234:1", "converse", {"promptVariables": {"port": {"text": "Hull"}}})
        guardrail = {"guardrailIdentifier": "gr1a2b3c4d5e", "guardrailVersion": "1"}
        self.model(SONNET, "converse", request(guardrailConfig=guardrail))
        self.model(NOVA, "converse", request(toolConfig={"tools": [{"systemTool": {"name": "nova_grounding"}}]}))
        # A call makes its conditional writes only if its read was answered in time, which a busy machine may prevent.
        for attempt in range(50):
            if any(need.action == "dynamodb:PutItem" for need in self._functions.needs("gateway")):
                break
            self.model(SONNET, "converse", request(system=[text(2000, f"new {attempt}"), POINT]), cache="manual")
        return first

    def _other_dialects(self):
        for operation in ("invoke", "invoke-with-response-stream"):
            self.model(SONNET, operation, _INVOKE)
        for stream in (False, True):
            self("POST", "/v1/messages", _MESSAGES | {"model": "claude-sonnet-4-6", "stream": stream})
        self("POST", "/v1/messages/count_tokens", _MESSAGES | {"model": "claude-sonnet-4-6"})
        encoded = base64.b64encode(json.dumps(_INVOKE).encode()).decode()
        self.model(SONNET, "count-tokens", {"input": {"invokeModel": {"body": encoded}}})
        self.model(LISTED_PROFILE, "count-tokens", {"input": {"converse": request()}})
        self("GET", f"/inference-profiles/{SONNET}")
        named = _MESSAGES | {"model": "claude-sonnet-4-6"}
        for path in ("/anthropic/v1/messages", "/anthropic/v1/messages/count_tokens", "/v1/chat/completions"):
            self("POST", path, named)
        self("POST", "/openai/v1/chat/completions", named | {"stream": True})
        for prefix in ("", "/openai"):
            self("POST", f"{prefix}/v1/responses", {"model": named["model"], "input": "Hello"})
            self("POST", f"{prefix}/v1/responses", {"model": GPT, "input": "Hello", "stream": bool(prefix)})
            self("POST", f"{prefix}/v1/embeddings", {"model": "amazon.titan-embed-text-v2:0", "input": "Hello"})
        for prefix in ("", "/anthropic", "/openai"):
            assert named["model"] in [model["id"] for model in self("GET", f"{prefix}/v1/models").json()["data"]]
            self("GET", f"{prefix}/v1/models/{SONNET}")
        content = [{"text": {"text": "Hello"}}]
        self("POST", "/guardrail/gr1a2b3c4d5e/version/1/apply", {"source": "INPUT", "content": content})

    def _other_upstreams(self):
        self._functions.bedrock.inject(Fault("throttle"), Fault("throttle"))
        self.model(HAIKU, "converse-stream", request(user("Anyone?"), system=()))
        own = {"x-api-key": self._functions.new_team("globex", "invoke", role=TEAM_ROLE)}
        self._functions.bedrock.inject(Fault("throttle"))
        self.http.post(f"/model/{SONNET}/converse", json=request(), headers=own).raise_for_status()

    def _look_back(self, request_id):
        for path in (f"requests/{request_id}", "requests", "conversations/crossing", "usage", "usage?by=team"):
            self("GET", f"/v1/{path}")
        for path in ("caller", "budget", "budgets", "holdout", "usage?by=model,cause&limit=1"):
            self("GET", f"/v1/{path}")
        self("POST", f"/v1/requests/{request_id}/scores", {"name": "stars", "value": 1})
        self._functions.run_schedule()
        for path in ("/console", "/console/pages/overview.js"):  # The layer must hold the console's files.
            self("GET", path)
