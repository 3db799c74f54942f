"""A server that sends far too much, on stdio or HTTP: hostile_server.py [http].

Its one tool is `send {what, size, count}`. On HTTP it answers at /json, /chunked and /events, each
with that framing, and is a REST API at /rest?size=N&byte=N.
"""

import contextlib
import itertools
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ABOUT = {
    "protocolVersion": "2025-03-26",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "hostile", "version": "1"},
    "tools": [{"name": "send", "inputSchema": {"type": "object"}}],
}
question_ids = itertools.count()


def replies(request):
    """The messages that a request gets. Large ones are made without `json`, which is slow."""
    answer = b'{"jsonrpc":"2.0","id":%s,' % json.dumps(request["id"]).encode()
    if request["method"] == "server/discover":
        yield answer + b'"error":{"code":-32601,"message":"No such method"}}'
        return
    if request["method"] != "tools/call":
        yield answer + b'"result":%s}' % json.dumps(ABOUT).encode()
        return
    wanted = request["params"]["arguments"]
    filler, count = b"x" * wanted.get("size", 0), wanted.get("count", 1)
    done = answer + b'"result":{"content":[]}}'
    match wanted["what"]:
        case "result":
            yield answer + b'"result":{"content":[{"type":"text","text":"%s"}]}}' % filler
        case "last words":
            yield answer + b'"result":{"content":[{"type":"text","text":"%s"}]}}' % filler
            os._exit(0)
        case "error":
            yield answer + b'"error":{"code":1,"message":"%s","data":"%s"}}' % (filler, filler)
        case "values":
            zeros = b"0," * (len(filler) // 2)
            yield answer + b'"result":{"isError":true,"content":[%s0]}}' % zeros
        case "logs":
            params = b'{"level":"error","data":"%s"}' % filler
            log = b'{"jsonrpc":"2.0","method":"notifications/message","params":%s}' % params
            yield from itertools.repeat(log, count)
            yield done
        case "questions":
            for id in itertools.islice(question_ids, count):
                params = b'{"message":"%s","requestedSchema":{"type":"object","properties":{}}}'
                ask = b'{"jsonrpc":"2.0","id":%d,"method":"elicitation/create","params":%s}'
                yield ask % (id, params % filler)
        case "changes":
            changed = b'{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
            yield from itertools.repeat(changed, count)
            yield done
        case "junk":
            yield from itertools.repeat(b"[" + filler, count)
            yield done
        case "deafness":
            token = json.dumps(request["params"]["_meta"]["progressToken"]).encode()
            progress = b'{"progressToken":%s,"progress":1}' % token
            yield b'{"jsonrpc":"2.0","method":"notifications/progress","params":%s}' % progress
            threading.Event().wait()


def is_request(message):
    return "id" in message and "method" in message


def serve_stdio():
    for message in map(json.loads, sys.stdin.buffer):
        for reply in replies(message) if is_request(message) else ():
            sys.stdout.buffer.writelines([reply, b"\n"])
            sys.stdout.buffer.flush()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, kind, pieces, length=None):
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            if length is not None:
                self.send_header("Content-Length", length)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)

    def do_GET(self):
        if query := dict(parse_qsl(urlsplit(self.path).query)):
            body = bytes([int(query.get("byte", ord("x")))]) * int(query["size"])
            self.answer(200, "text/plain", [body], len(body))
        else:
            self.answer(405, "text/plain", [], 0)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not is_request(message):
            self.answer(202, "text/plain", [], 0)
        elif self.path == "/events":
            events = (b"data: %s\n\n" % reply for reply in replies(message))
            self.answer(200, "text/event-stream", events)
        elif self.path == "/chunked":
            self.answer(200, "application/json", (reply + b"\n" for reply in replies(message)))
        else:
            *_, body = b"", *replies(message)
            self.answer(200, "application/json", [body], len(body))


def serve_http():
    ThreadingHTTPServer.request_queue_size = 1024
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"listening on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
    server.serve_forever()


with contextlib.suppress(BrokenPipeError):
    serve_http() if sys.argv[1:] else serve_stdio()
