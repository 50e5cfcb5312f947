"""The peers' client. The `openai` SDK's default and aiohttp each win some measures, so both are tried."""

import os

import openai
import script


def http():
    return (
        openai.DefaultAioHttpClient() if os.environ.get("OVER_AIOHTTP") else openai.DefaultAsyncHttpxClient()
    )


def client(url):
    return openai.AsyncOpenAI(base_url=url, api_key=script.KEY, http_client=http())
