"""A person with a client on whichever Python SDK is installed, who follows a URL elicitation.

Its argument is JSON with `url`, `key`, `modern`, `tool`, `arguments`, and the `secrets` that the
person gives, or null if they decline. It prints the URLs that were elicited, and the result.
"""

import asyncio
import contextlib
import json
import re
import sys

import httpx
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

TASK = json.loads(sys.argv[1])
URL_ELICITATION_REQUIRED = -32042
elicited = []


def visit(url):
    elicited.append(url)
    if TASK["secrets"] is None:
        return "decline"
    with httpx.Client(trust_env=False, follow_redirects=True) as browser:
        page = browser.post(url, data={"key": TASK["key"]})
        csrf = re.search(r'name="csrf" value="([^"]+)"', page.text)[1]
        browser.post(url, data={"csrf": csrf} | TASK["secrets"]).raise_for_status()
    return "accept"


async def answer(context, params):
    return mcp.types.ElicitResult(action=await asyncio.to_thread(visit, params.url))


@contextlib.asynccontextmanager
async def connect():
    async with create_mcp_http_client({"Authorization": f"Bearer {TASK['key']}"}) as http:
        transport = streamable_http_client(TASK["url"], http_client=http)
        if hasattr(mcp, "Client"):
            mode = "auto" if TASK["modern"] else "legacy"
            async with mcp.Client(transport, mode=mode, elicitation_callback=answer) as client:
                yield client
        else:
            async with (
                transport as (reader, writer, *_),
                mcp.ClientSession(reader, writer, elicitation_callback=answer) as client,
            ):
                await client.initialize()
                yield client


async def main():
    async with asyncio.timeout(50), connect() as client:
        try:
            result = await client.call_tool(TASK["tool"], TASK["arguments"])
        except Exception as failure:
            assert failure.error.code == URL_ELICITATION_REQUIRED, failure
            [page] = mcp.UrlElicitationRequiredError.from_error(failure.error).elicitations
            visit(page.url)
            result = await client.call_tool(TASK["tool"], TASK["arguments"])
    print(json.dumps({"elicited": elicited, "result": result.model_dump(by_alias=True)}))


asyncio.run(main())
