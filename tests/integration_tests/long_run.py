"""The agent of `test_providers.py`. Run as a program, it takes one more turn in a new process."""

import sys

from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware import BedrockPromptCachingMiddleware

from langchain_scratchpad import ScratchpadMiddleware
from tests.helpers import ASK, THREAD
from tests.providers import make_client
from tests.reading import fetch, record
from tests.savers import open_saver


def caching_for(client):
    """The middleware that turns a provider's cache on, where it is not automatic."""
    if client.startswith("anthropic"):
        return [AnthropicPromptCachingMiddleware()]
    if client in ("bedrock-converse", "bedrock-invoke"):
        return [BedrockPromptCachingMiddleware()]
    return []


def build(url, client, saver=None, *, before=(), after=(), model=None, tools=(), **options):
    ours = ScratchpadMiddleware(**options)
    return create_agent(
        make_client(client, url, **(model or {})),
        [fetch, record, *tools],
        system_prompt="Be brief.",
        middleware=[*before, ours, *after, *caching_for(client)],
        checkpointer=saver,
    )


if __name__ == "__main__":
    url, client, database = sys.argv[1:]
    with open_saver(database) as saver:
        build(url, client, saver).invoke(ASK, THREAD)
