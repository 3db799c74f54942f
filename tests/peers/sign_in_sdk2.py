"""A client on the 2.x SDK that signs in. See `tests/harness/signing_clients.py`."""

import asyncio
import json
import sys

from mcp import Client
from mcp.client.oauth import BrowserAuth, FileOAuthStore


async def main(url, call, document):
    store = FileOAuthStore(".", encryption_key=None)
    auth = BrowserAuth("Python SDK 2", store=store, client_metadata_url=document)
    async with Client(url, auth=auth) as client:
        print((await client.call_tool(**call)).content[0].text)


asyncio.run(main(**json.loads(sys.argv[1])))
