"""A model that makes one tool call, and then repeats the result.

It speaks OpenAI's Responses API, and Anthropic's Messages API.
"""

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
                output = item["output"]
                return message(output if isinstance(output, str) else output[-1]["text"])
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

    def block(self, request):
        """The same, as a block of a message."""
        for earlier in request["messages"]:
            for block in earlier["content"]:
                if isinstance(block, dict) and block["type"] == "tool_result":
                    result = block["content"]
                    text = result if isinstance(result, str) else result[0]["text"]
                    return {"type": "text", "text": text}
        for tool in request.get("tools", []):
            if tool["name"] == f"mcp__remora__{self.tool}":
                call = {"id": "toolu_1", "name": tool["name"], "input": self.arguments}
                return {"type": "tool_use", **call}
        return {"type": "text", "text": "I have no such tool."}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def message(text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


def response_events(item):
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response_1"}},
    ]


def message_events(block):
    if block["type"] == "text":
        empty, reason = {"text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        empty, reason = {"input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    about = {"id": f"msg_{reason}", "role": "assistant", "model": "scripted", "usage": usage}
    return [
        {"type": "message_start", "message": {"type": "message", "content": [], **about}},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" in request:
            events = message_events(self.server.block(request))
        else:
            events = response_events(self.server.answer(request))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
