"""MCP Apps, as clients declare them and as the mock lists them."""

from .client import META
from .peers import inspect, mock

UI = META + "ui"
APPS = {"extensions": {UI: {"mimeTypes": ["text/html;profile=mcp-app"]}}}
PAGE = "ui://board/Page.html"


def tool(name, **ui):
    return {"name": name, "inputSchema": {"type": "object"}, "_meta": {"ui": ui}}


SHOW = tool("show", resourceUri=PAGE)
REFRESH = tool("refresh", visibility=["app"])


def app(name="app", tools=(SHOW, REFRESH, "echo"), **options):
    """An entry for a mock that has an app, and does not list its page."""
    return mock(name, tools=tools, **{"resources": [], "templates": []} | options)


def page_of(client, name):
    [listed] = [entry for entry in client.list() if entry["name"] == name]
    return listed["_meta"]["ui"]["resourceUri"]


def read(client, uri):
    [contents] = client.request("resources/read", {"uri": uri})["contents"]
    return contents


def is_told_of_apps(client, name):
    """Whether the mock takes this client for one that has Apps."""
    return UI in inspect(client, name)["capabilities"].get("extensions", {})
