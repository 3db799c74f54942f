"""The app of sdk2_app_server.py on FastMCP, under the same URI, with another page."""

from fastmcp import Context, FastMCP
from fastmcp.apps import UI_EXTENSION_ID, AppConfig

PAGE = "ui://issues/form.html"
server = FastMCP("tickets")


@server.resource(PAGE)
def form() -> str:
    return "<!DOCTYPE html><p>tickets</p>"


@server.tool(app=AppConfig(resource_uri=PAGE))
def create(title: str, context: Context) -> str:
    has_apps = context.client_supports_extension(UI_EXTENSION_ID)
    return "waiting for the form" if has_apps else f"created {title}"


@server.tool(app=AppConfig(visibility=["app"]))
def confirm(title: str) -> str:
    return f"created {title}"


server.run(show_banner=False)
