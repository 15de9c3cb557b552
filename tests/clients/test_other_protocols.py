"""The clients that speak OpenAI's protocol, and the JavaScript SDKs, through the four-call tool loop."""

import asyncio
import json
import subprocess
import uuid
from functools import partial
from pathlib import Path

import agents
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from tests.clients.loops import QUESTIONS, SCHEMA, Job, tide_table
from tests.clients.records import assert_each_reads_the_one_before, calls_in
from tests.support.bodies import filler

# Bedrock refuses the API version of Anthropic's Bedrock clients on this model, unless the gateway changes it.
MODEL_NAME, MODEL_ID = "claude-sonnet-4-6", "global.anthropic.claude-sonnet-4-6"
JAVASCRIPT = Path(__file__).parent / "javascript"


def with_openai(job, **settings):
    function = {"name": "tide_table", "description": tide_table.__doc__, "parameters": SCHEMA}
    messages, answers = [{"role": "system", "content": job.system}], []
    with openai.OpenAI(base_url=f"{job.url}/v1", api_key=job.key, default_headers=job.headers) as client:

        def say(message):
            messages.append(message)
            request = {"model": MODEL_NAME, "messages": messages, "tools": [{"type": "function", "function": function}]}
            if job.stream:
                with client.chat.completions.stream(**request, **settings) as stream:
                    completion = stream.get_final_completion()
            else:
                completion = client.chat.completions.create(**request, **settings)
            messages.append(completion.choices[0].message)
            return messages[-1]

        for question in QUESTIONS:
            reply = say({"role": "user", "content": question})
            while reply.tool_calls:
                [call] = reply.tool_calls
                answer = tide_table(**json.loads(call.function.arguments))
                reply = say({"role": "tool", "tool_call_id": call.id, "content": answer})
            answers.append(reply.content)
    return answers


def with_langchain_openai(job, **settings):
    model = ChatOpenAI(
        model=MODEL_NAME,
        base_url=f"{job.url}/v1",
        api_key=job.key,
        default_headers=job.headers,
        streaming=job.stream,
        **settings,
    )
    agent, messages, answers = create_agent(model, [tide_table], system_prompt=job.system), [], []
    for question in QUESTIONS:
        messages = agent.invoke({"messages": [*messages, {"role": "user", "content": question}]})["messages"]
        answers.append(messages[-1].text)
    return answers


def with_agents(job, **settings):
    agent = agents.Agent(
        name="pilot",
        model=MODEL_NAME,
        instructions=job.system,
        tools=[agents.function_tool(tide_table)],
        model_settings=agents.ModelSettings(**settings),
    )

    async def talk():
        history, answers = [], []
        async with openai.AsyncOpenAI(base_url=f"{job.url}/v1", api_key=job.key, default_headers=job.headers) as client:
            config = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=client), tracing_disabled=True)
            for question in QUESTIONS:
                history.append({"role": "user", "content": question})
                if job.stream:
                    result = agents.Runner.run_streamed(agent, history, run_config=config)
                    async for _ in result.stream_events():
                        pass
                else:
                    result = await agents.Runner.run(agent, history, run_config=config)
                history = result.to_input_list()
                answers.append(result.final_output)
        return answers

    return asyncio.run(talk())


def with_javascript(client, job):
    assert (JAVASCRIPT / "node_modules").exists(), "run `make test-clients`"
    given = vars(job) | {"headers": job.headers, "questions": QUESTIONS, "schema": SCHEMA}
    command = ["node", "loops.js", client, json.dumps(given | {"model": MODEL_NAME, "modelId": MODEL_ID})]
    return json.loads(subprocess.check_output(command, cwd=JAVASCRIPT, timeout=60))


LOOPS = {
    "openai": with_openai,
    "openai-reasoning": partial(with_openai, reasoning_effort="low"),
    "langchain-openai": with_langchain_openai,
    "langchain-openai-reasoning": partial(with_langchain_openai, reasoning_effort="low"),
    "langchain-responses": partial(with_langchain_openai, use_responses_api=True, reasoning={"effort": "low"}),
    "agents": with_agents,
    "agents-reasoning": partial(with_agents, reasoning={"effort": "low"}),
} | {
    name: partial(with_javascript, name)
    for name in ("openai-js", "aws-js", "anthropic-bedrock-js", "vercel-openai", "vercel-responses", "vercel-bedrock")
}


@pytest.mark.parametrize("stream", [False, True], ids=["buffered", "streamed"])
@pytest.mark.parametrize("client", LOOPS)
def test_a_tool_loop_reads_the_cache_from_its_second_turn(server, client, stream):
    name = uuid.uuid4().hex
    job = Job(server.url, server.key, filler(2000, name), stream, False, {"cachegate-conversation": name}, {})

    assert [answer.startswith("This is an emulated reply") for answer in LOOPS[client](job)] == [True, True]
    calls = calls_in(server, name)
    assert [(call["status"], call["streamed"]) for call in calls] == [(200, stream)] * 4
    assert_each_reads_the_one_before(calls)


def test_vercel_s_default_is_refused_with_the_setting_that_cures_it(server, capfd):
    job = Job(server.url, server.key, "Be brief.", False, False, {}, {})
    with pytest.raises(subprocess.CalledProcessError):
        with_javascript("vercel-stored", job)

    assert "providerOptions: {openai: {store: false}}" in capfd.readouterr().err


def test_dspy_predicts_and_reads_its_instructions_from_the_cache(server):
    import dspy  # Not before its folder has been set.

    name = uuid.uuid4().hex
    settings = {"api_base": f"{server.url}/v1", "api_key": server.key, "metadata": {"cachegate-conversation": name}}
    predict = dspy.Predict(dspy.Signature("question -> answer", filler(2000, name)))
    with dspy.context(lm=dspy.LM(f"openai/{MODEL_NAME}", **settings)):
        answers = [predict(question=question).answer for question in QUESTIONS]

    # The emulated model ignores DSPy's own format, so DSPy asks again each time, for JSON.
    calls = calls_in(server, name)
    assert (answers, [call["status"] for call in calls]) == (["emulated"] * 2, [200] * 4)
    assert all(call["usage"]["cacheReadInputTokens"] > 2000 for call in calls[2:])
