"""The admin API, as the admin `ROOT`."""

from .browser import person
from .users import key, key_of
from .web import fetch

ROOT = person("root", admin=True, allow=["*"], keys=[key("root", scopes=["mcp", "admin"])])


def api(remora, method, path, body=None, expect=200):
    response = fetch(f"{remora.url}/api/{path}", body, method=method, key=key_of("root"))
    assert response.status == expect, response.text
    return response.json() if response.text else None


def is_accepted(remora, secret):
    """Whether a key opens the MCP endpoint."""
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    accept = {"Accept": "application/json, text/event-stream"}
    return fetch(remora.url + "/mcp", ping, key=secret, headers=accept).read().status != 401
