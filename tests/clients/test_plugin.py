"""Agent frameworks through `cachegate.attach`, straight to the emulator, with no gateway."""

import uuid

import boto3
import pydantic_ai
import pytest
import strands
from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider
from strands.models import BedrockModel

import cachegate
from cachegate.local.emulator import Emulator
from tests.clients.loops import MODEL_ID, QUESTIONS, tide_table
from tests.support.bodies import filler
from tests.support.direct import client_of


def with_strands(session, bedrock, system):
    model = BedrockModel(model_id=MODEL_ID, boto_session=session, endpoint_url=bedrock.url)
    agent = strands.Agent(model=model, system_prompt=system, tools=[strands.tool(tide_table)], callback_handler=None)
    return str(agent(QUESTIONS[0]))


def with_pydantic_ai(session, bedrock, system):
    model = BedrockConverseModel(MODEL_ID, provider=BedrockProvider(bedrock_client=client_of(bedrock, session)))
    return pydantic_ai.Agent(model, instructions=system, tools=[tide_table]).run_sync(QUESTIONS[0]).output


def with_langchain(session, bedrock, system):
    model = ChatBedrockConverse(model=MODEL_ID, client=client_of(bedrock, session), region_name="us-east-1")
    agent = create_agent(model, [tide_table], system_prompt=system)
    return agent.invoke({"messages": [{"role": "user", "content": QUESTIONS[0]}]})["messages"][-1].text


@pytest.mark.parametrize("loop", [with_strands, with_pydantic_ai, with_langchain])
def test_a_tool_loop_reads_the_cache_on_its_second_call(loop, monkeypatch):
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    cache = cachegate.attach(session := boto3.Session())
    with Emulator() as bedrock:
        assert loop(session, bedrock, filler(2000, uuid.uuid4().hex)).startswith("This is an emulated reply")
    usage = cache.usage()
    assert (usage["requests"], usage["hits"], usage["errors"]) == (2, 1, 0)
    assert usage["cacheReadInputTokens"] == bedrock.totals.read > 2000
