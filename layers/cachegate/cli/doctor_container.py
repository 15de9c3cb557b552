"""`doctor`'s check of what only the container does. It calls no model."""

import json
import os
from urllib.parse import quote

import urllib3

from cachegate.cli.client import Client, CommandError
from cachegate.cli.doctor_results import GATEWAY_LOG, Failed
from cachegate.hosts import LAMBDA, MIB
from cachegate.routes import HEALTH_PATH

_CHOSEN_ID = "chosen-by-the-caller"
_ADDRESS = "Give the name on its certificate, which must point at the service stack's ContainerTarget output."


def check_container(admin: Client, url: str, key: str, model_id: str) -> str:
    """Sends a body that is too large for Lambda, with an option that the gateway refuses once it has read it all."""
    bundle = os.environ.get("CACHEGATE_CA_BUNDLE") or os.environ.get("AWS_CA_BUNDLE")
    pool = urllib3.PoolManager(ca_certs=bundle or None, timeout=60, retries=False)
    health = pool.request("GET", url + HEALTH_PATH)
    if health.status != 200:
        raise Failed(f"{HEALTH_PATH} gave {health.status}.", f"Read the ECS service's events. {GATEWAY_LOG}")
    if health.headers.get("x-cachegate-host") != "container":
        raise Failed(f"{url} is not the container.", _ADDRESS)

    size = LAMBDA.max_body_bytes + MIB
    body = json.dumps({"messages": [], "requestMetadata": {"cachegate-ttl": "never"}}).ljust(size)
    headers = {"authorization": f"Bearer {key}", "x-amzn-request-context": json.dumps({"requestId": _CHOSEN_ID})}
    reply = pool.request("POST", f"{url}/model/{quote(model_id, safe='')}/converse", body=body, headers=headers)
    if b"cachegate-ttl" not in reply.data:
        fix = "After a 403, check that both addresses are of one environment. After a 413, look for a proxy in between."
        raise Failed(f"A body of {size // MIB} MiB was not read: the status was {reply.status}.", fix)
    if (request_id := reply.headers["x-cachegate-request-id"]) == _CHOSEN_ID:
        raise Failed("A caller can choose its request's id.", "The task must start the container's own entry point.")
    try:
        admin.get("requests", request_id)
    except CommandError:
        raise Failed("The management API has no record of its call.", f"Check the task's role. {GATEWAY_LOG}") from None
    return f"It reads a body of {size // MIB} MiB, and records its calls in this environment's tables."
