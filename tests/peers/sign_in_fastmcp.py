"""A client on FastMCP that signs in. See `tests/harness/signing_clients.py`."""

import asyncio
import json
import sys
from pathlib import Path

from fastmcp import Client
from fastmcp.client.auth import OAuth
from key_value.aio.stores.filetree import FileTreeStore, FileTreeV1KeySanitizationStrategy


async def main(url, call, document):
    folder = Path.cwd()
    keys = FileTreeV1KeySanitizationStrategy(folder)
    store = FileTreeStore(data_directory=folder, key_sanitization_strategy=keys)
    async with Client(url, auth=OAuth(token_storage=store, client_metadata_url=document)) as client:
        print((await client.call_tool(**call)).content[0].text)


asyncio.run(main(**json.loads(sys.argv[1])))
