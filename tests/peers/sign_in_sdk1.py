"""A client on the 1.x SDK that signs in. See `tests/harness/signing_clients.py`."""

import asyncio
import json
import sys
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx
from mcp import ClientSession
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken

TOKENS, CLIENT = Path("tokens.json"), Path("client.json")


class Storage:
    async def get_tokens(self):
        return OAuthToken.model_validate_json(TOKENS.read_text()) if TOKENS.exists() else None

    async def set_tokens(self, tokens):
        TOKENS.write_text(tokens.model_dump_json())

    async def get_client_info(self):
        if CLIENT.exists():
            return OAuthClientInformationFull.model_validate_json(CLIENT.read_text())

    async def set_client_info(self, client):
        CLIENT.write_text(client.model_dump_json())


class Callback(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.answer = dict(parse_qsl(urlsplit(self.path).query))
        self.send_response(200)
        self.end_headers()


async def open_browser(url):
    webbrowser.open(url)


async def main(url, call, document, expires_midway=False):
    listener = HTTPServer(("127.0.0.1", 3030), Callback)

    async def callback():
        await asyncio.to_thread(listener.handle_request)
        return listener.answer.get("code"), listener.answer["state"]

    metadata = OAuthClientMetadata(
        client_name="Python SDK 1", redirect_uris=["http://127.0.0.1:3030/callback"]
    )
    auth = OAuthClientProvider(
        url, metadata, Storage(), open_browser, callback, client_metadata_url=document
    )
    async with (
        httpx.AsyncClient(auth=auth) as http,
        streamable_http_client(url, http_client=http) as (reader, writer, _),
        ClientSession(reader, writer) as client,
    ):
        await client.initialize()
        if expires_midway:
            auth.context.token_expiry_time = 1
        print((await client.call_tool(**call)).content[0].text)


asyncio.run(main(**json.loads(sys.argv[1])))
