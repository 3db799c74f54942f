"""An MCP App on the Python SDK 2.x. With Apps, its tool leaves the work to a form on its page."""

from mcp.server.apps import Apps, ResourceCsp, client_supports_apps
from mcp.server.mcpserver import Context, MCPServer

from sdk_serving import serve

PAGE = "ui://issues/form.html"


def build(json_response):
    apps = Apps()
    csp = ResourceCsp(connect_domains=["https://issues.example"])
    apps.add_html_resource(PAGE, "<!DOCTYPE html><form></form>", csp=csp)

    @apps.tool(resource_uri=PAGE)
    def create(title: str, context: Context) -> str:
        return "waiting for the form" if client_supports_apps(context) else f"created {title}"

    @apps.tool(resource_uri=PAGE, visibility=["app"])
    def submit(title: str) -> str:
        return f"created {title}"

    server = MCPServer("issues", extensions=[apps], log_level="WARNING")
    return server, server.streamable_http_app(json_response=json_response)


serve(build)
