from contextlib import ExitStack
from dataclasses import replace

import boto3
import pytest
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from cachegate.local.emulator import Emulator, Rules
from tests.local.emulator.bodies import SONNET


class Bedrock(Emulator):
    """The emulator with a clock that tests move, and a stock client that does not retry."""

    def __init__(self, **options):
        super().__init__(clock=lambda: self.now, keep=10, credentials=("testing", "testing"), **options)
        self.now = 0

    def connect(self, service="bedrock-runtime", **options):
        config = Config(retries={"total_max_attempts": 1}, max_pool_connections=200, read_timeout=20)
        return boto3.client(service, endpoint_url=self.url, config=config, **options)

    def call(self, *messages, model=SONNET, **fields):
        """Tokens read and written."""
        usage = self.client.converse(modelId=model, messages=list(messages), **fields)["usage"]
        return usage["cacheReadInputTokens"], usage["cacheWriteInputTokens"]

    def post(self, path, body, unsigned_headers=None):
        """For what boto3 would refuse to send."""
        request = AWSRequest("POST", self.url + path, data=body)
        SigV4Auth(Credentials("testing", "testing"), "bedrock", "us-east-1").add_auth(request)
        headers = dict(request.headers) | (unsigned_headers or {})
        return urllib3.request("POST", request.url, body=body, headers=headers, retries=False)


@pytest.fixture
def start():
    """Starts an emulator with the given switches. Overheads are off unless a test asks for them."""
    with ExitStack() as stack:

        def start(rules=None, profiles=None, event_delay=0, first_byte_delay=0, **switches):
            rules = replace(rules or Rules(overheads=False), **switches)
            delays = {"event_delay": event_delay, "first_byte_delay": first_byte_delay}
            bedrock = stack.enter_context(Bedrock(rules=rules, profiles=profiles, **delays))
            bedrock.client = bedrock.connect()
            return bedrock

        yield start


@pytest.fixture
def bedrock(start):
    return start()
