"""An MCP server and a REST API for the growth table, in the benchmark's own process.

/mcp/N lists N tools. A call with `{"change": true}` changes that list.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}}


def tool_name(number):
    return f"get_{number}_item"


def definitions(count, version=0):
    """By name, as the lockfile holds them."""
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    return {
        tool_name(number): {
            "description": f"Version {version * (number == 1)}.",
            "inputSchema": schema,
        }
        for number in range(count)
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, body="", kind="application/json"):
        head = f"HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}"
        self.wfile.write(f"{head}\r\n\r\n{body}".encode())

    def do_GET(self):
        if self.path.startswith("/mcp"):
            self.reply(405)
        else:
            self.reply(200, '"pong"')

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message:
            self.reply(202)
            return
        answer = json.dumps({"jsonrpc": "2.0", "id": message["id"], **self.outcome(message)})
        if message.get("params", {}).get("arguments", {}).get("change"):
            self.server.version += 1
            changed = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
            self.reply(200, f"data: {changed}\n\ndata: {answer}\n\n", "text/event-stream")
        else:
            self.reply(200, answer)

    def outcome(self, message):
        match message["method"]:
            case "initialize":
                info = {"name": "growth", "version": "1"}
                result = {"protocolVersion": "2025-11-25", "serverInfo": info}
                return {"result": result | {"capabilities": CAPABILITIES}}
            case "tools/list":
                tools = definitions(int(self.path.split("/")[2]), self.server.version)
                return {"result": {"tools": [{"name": name, **it} for name, it in tools.items()]}}
            case "tools/call":
                return {"result": {"content": [{"type": "text", "text": "pong"}]}}
            case "resources/list":
                return {"result": {"resources": []}}
            case "resources/templates/list":
                template = {"name": "note", "uriTemplate": "note://{number}"}
                return {"result": {"resourceTemplates": [template]}}
            case "resources/subscribe" | "resources/unsubscribe" | "ping":
                return {"result": {}}
        return {"error": {"code": -32601, "message": "Method not found"}}

    def log_message(self, *_):
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 4096
    version = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """A gateway that stops hangs up in the middle of a request."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
