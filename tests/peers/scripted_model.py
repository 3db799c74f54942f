"""A model on OpenAI's Responses API. It makes one tool call, and then repeats the result."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, tool, arguments):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tool, self.arguments = tool, arguments
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def answer(self, request):
        for item in request["input"]:
            if item.get("type") == "function_call_output":
                # Codex puts the time that the call took before the result.
                return message(item["output"][-1]["text"])
        # Each MCP server's tools come as a group.
        for group in request["tools"]:
            if any(tool["name"] == self.tool for tool in group.get("tools", [])):
                return {
                    "type": "function_call",
                    "call_id": "call_1",
                    "namespace": group["name"],
                    "name": self.tool,
                    "arguments": json.dumps(self.arguments),
                }
        return message("I have no such tool.")

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def message(text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        events = [
            {"type": "response.output_item.done", "item": self.server.answer(request)},
            {"type": "response.completed", "response": {"id": "response_1"}},
        ]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
