"""The mock server on Streamable HTTP, inside the test's own process so that a test can alter it.

For declared tools, GET /api answers with the path and headers that it was sent.
"""

import contextlib
import json
import queue
import select
import socket
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mock_server import Mock

STATUS_OF = {-32020: 400, -32021: 400, -32022: 400, -32601: 404}


class HttpMock(Mock):
    # Or "json" (results only), or "lines" (several JSON values in one application/json body).
    framing = "sse"
    # The status and body for a request with no session, and for one with an unknown session.
    no_session = (400, "Missing session")
    lost_session = (404, "Session not found")
    # A function of the message that returns (status, body[, headers]) to answer in its place.
    intercept = None
    # A mock of the legacy era that shares this one's address.
    legacy_twin = None
    # By Last-Event-ID, the message that a resumed stream carries.
    after_event = {}
    port, tls = 0, None

    def __init__(self, **options):
        super().__init__(**options)
        self.connections = set()
        # For an `intercept`: the `headers` of the request that its thread is serving.
        self.current = threading.local()
        self._http = Listener(("127.0.0.1", self.port), Link)
        self._http.mock = self
        if self.tls:
            self._http.socket = self.tls.wrap_socket(self._http.socket, server_side=True)
        self.port = self._http.server_port
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self.port}/mcp"
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.socket.close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*arguments)


class Backlog(queue.Queue):
    """What waits for a legacy session's GET stream."""

    send = queue.Queue.put


class Link(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def parse_request(self):
        parsed = super().parse_request()
        self.headers = {name.lower(): value for name, value in self.headers.items()}
        self.headers[":path"] = self.path
        self.session, self.started = self.headers.get("mcp-session-id"), False
        # A test's thread may send on a stream while its own is still writing the headers.
        self.sending = threading.Lock()
        self.mock = self.server.mock
        self.mock.connections.add(self.connection)
        self.mock.current.headers = self.headers
        if self.mock.legacy_twin and self.headers.get("mcp-protocol-version", "") < "2026":
            self.mock = self.mock.legacy_twin
        return parsed

    @property
    def closed(self):
        return self.connection.fileno() < 0 or bool(select.select([self.connection], [], [], 0)[0])

    def start(self, status, content_type, headers=None):
        self.started = True
        self.send_response(status)
        headers = {"Content-Type": content_type, "Mcp-Session-Id": self.session} | (headers or {})
        for name, value in headers.items():
            for each in value if isinstance(value, list) else [value]:
                if each:
                    self.send_header(name, each)
        self.end_headers()

    def refuse(self, status, body, headers=None):
        is_text = isinstance(body, str)
        self.start(status, "text/plain" if is_text else "application/json", headers)
        if not isinstance(body, bytes):
            body = (body if is_text else json.dumps(body)).encode()
        self.wfile.write(body)

    def send(self, message):
        raw = message if isinstance(message, str) else json.dumps(message)
        fields = message if isinstance(message, dict) else {}
        status = self.mock.modern and STATUS_OF.get(fields.get("error", {}).get("code"))
        framing = self.mock.framing
        with self.sending, contextlib.suppress(OSError, ValueError):
            if status and not self.started:
                self.refuse(status, message)
            elif framing == "lines" or (framing == "json" and "method" not in fields):
                if not self.started:
                    self.start(200, "application/json")
                self.wfile.write(raw.encode() + b"\n" * ("method" in fields))
            elif framing == "sse":
                if not self.started:
                    self.start(200, "text/event-stream")
                    self.wfile.write(b": hello\r\n\r\nid: 0\r\nretry: 5000\r\ndata:\r\n\r\n")
                self.wfile.write(f"event: message\r\ndata: {raw}\r\n\r\n".encode())

    def open_session(self):
        self.session = uuid.uuid4().hex
        return self.session

    def standalone(self):
        return Backlog()

    def linger(self):
        select.select([self.connection], [], [])
        self.mock.listeners = {k: v for k, v in self.mock.listeners.items() if k[0] is not self}

    def do_POST(self):
        mock = self.mock
        raw = self.rfile.read(int(self.headers["content-length"])).decode()
        message = json.loads(raw)
        refusal = mock.intercept and mock.intercept(message)
        if not (refusal or mock.modern or self.session in mock.sessions):
            if self.session:
                refusal = mock.lost_session
            elif message.get("method") != "initialize":
                refusal = mock.no_session
        if refusal:
            mock.record("refused", message=message, headers=self.headers)
            self.refuse(*refusal)
        elif request := mock.receive(raw, self):
            request.answer()
        else:
            self.start(202, None)

    def do_GET(self):
        if self.path.startswith("/api"):
            self.mock.record("api", headers=self.headers)
            self.refuse(*(self.mock.intercept and self.mock.intercept({}) or (200, self.headers)))
            return
        if self.session not in self.mock.sessions:
            self.refuse(*(self.mock.lost_session if self.session else (405, "POST only")))
            return
        if message := self.mock.after_event.get(self.headers.get("last-event-id")):
            self.send(message)
            return
        backlog = self.mock.sessions[self.session]["link"]
        self.start(200, "text/event-stream")
        while not self.closed and self.session in self.mock.sessions:
            with contextlib.suppress(queue.Empty):
                self.wfile.write(f"data: {json.dumps(backlog.get(timeout=0.1))}\n\n".encode())

    def do_DELETE(self):
        self.mock.record("delete", headers=self.headers)
        self.mock.sessions.pop(self.session, None)
        self.start(200, None)
