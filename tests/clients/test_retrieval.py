"""A retrieval application in LangChain, from end to end: embed, search, rerank and answer."""

import json

import boto3
import pytest
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

FERRY = "The ferry to Oban leaves the harbour at noon."
PASSAGES = [*(f"Shelf {number} has seals for pumps of size {number}." for number in range(100)), FERRY]


@pytest.mark.parametrize("model", ["amazon.titan-embed-text-v2:0", "cohere.embed-v4:0"])
def test_langchain_answers_from_the_right_passage(server, model):
    address, question = {"base_url": f"{server.url}/v1"}, "When is the ferry leaving for Oban?"
    embeddings = OpenAIEmbeddings(model=model, dimensions=512, check_embedding_ctx_length=False, **address)
    store = InMemoryVectorStore.from_texts(PASSAGES, embeddings)
    found = [document.page_content for document in store.similarity_search(question, k=5)]
    assert found[0] == FERRY

    body = json.dumps({"query": question, "documents": found[::-1], "top_n": 1, "api_version": 2})
    reply = boto3.client("bedrock-runtime").invoke_model(modelId="cohere.rerank-v3-5:0", body=body)
    [best] = [found[::-1][result["index"]] for result in json.load(reply["body"])["results"]]
    assert best == FERRY
    assert ChatOpenAI(model="claude-sonnet-4-6", **address).invoke(f"{best}\n{question}").text
