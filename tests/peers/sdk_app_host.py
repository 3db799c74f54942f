"""A host of MCP Apps on the Python SDK 2.x. It calls a tool, reads its page, and calls for that.

sdk_app_host.py URL MODE TOOL PAGES_TOOL      prints a report
"""

import asyncio
import json
import sys

import mcp
from mcp.client.extension import advertise
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID


async def main(url, mode, tool, pages_tool):
    apps = advertise(EXTENSION_ID, {"mimeTypes": [APP_MIME_TYPE]})
    async with asyncio.timeout(30), mcp.Client(url, mode=mode, extensions=[apps]) as client:
        [listed] = [it for it in (await client.list_tools()).tools if it.name == tool]
        called = await client.call_tool(tool, {"title": "a bug"})
        [page] = (await client.read_resource(listed.meta["ui"]["resourceUri"])).contents
        submitted = await client.call_tool(pages_tool, {"title": "a bug"})
    print(
        json.dumps([called.content[0].text, page.mime_type, page.text, submitted.content[0].text])
    )


asyncio.run(main(*sys.argv[1:]))
