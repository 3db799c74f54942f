"""The three ways to reach an MCP server."""

import base64
import contextlib
import http.client
import json
import subprocess
import threading
from urllib.parse import urljoin

from .client import MODERN, Call, Client
from .process import Process
from .waiting import PATIENCE
from .web import Exchange, fetch


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


class StdioClient(Client):
    def __init__(self, command, revision=MODERN, env=None, cwd=None, **options):
        super().__init__(revision, **options)
        self.process = Process(command, env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._writing = threading.Lock()
        in_background(self._read)

    def _read(self):
        for line in self.process.stdout:
            self._receive(line.decode())
        self._hang_up()

    def send(self, message, call=None, body=None):
        self.write((body or json.dumps(message)).encode() + b"\n")

    def write(self, data):
        with self._writing:
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stop()


class HttpClient(Client):
    """Streamable HTTP. Requests take `headers` (None removes one) and a raw `body`."""

    def __init__(self, url, revision=MODERN, key=None, headers=None, **options):
        super().__init__(revision, **options)
        self.url, self.key, self.session = url, key, None
        self._headers = headers or {}
        self._exchanges = []

    def headers(self, message=None):
        headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "Mcp-Session-Id": self.session,
        }
        if self.modern or (self.greeting and self.revision >= "2025-06-18"):
            headers["MCP-Protocol-Version"] = self.revision
        if self.modern and message:
            headers["Mcp-Method"] = message.get("method")
            if message.get("method") in ("tools/call", "prompts/get", "resources/read"):
                name = message["params"].get("name") or message["params"].get("uri")
                if name and not name.isascii():
                    name = f"=?base64?{base64.b64encode(name.encode()).decode()}?="
                headers["Mcp-Name"] = name
            elif message.get("method", "").startswith("tasks/"):
                headers["Mcp-Name"] = message["params"].get("taskId")
        return headers | self._headers

    def send(self, message, call=None, headers=None, body=None):
        headers = self.headers(message) | (headers or {})
        exchange = Exchange("POST", self.url, body or message, headers, self.key)
        if call is None:
            return exchange.response().read()
        call.exchange = exchange
        self._exchanges.append(exchange)
        in_background(self._read, call)
        return None

    def _read(self, call):
        with contextlib.suppress(OSError, http.client.HTTPException):
            response = call.response = call.response or call.exchange.response()
            self.session = self.session or response.headers["Mcp-Session-Id"]
            if response.content_type == "text/event-stream":
                for _, data in response.events():
                    self._receive(data, call)
            elif '"jsonrpc"' in response.text:
                self._receive(response.text, call)
        self._exchanges.remove(call.exchange)
        call.done.set()

    def listen(self, *uris):
        if self.modern:
            return super().listen(*uris)
        stream = Call(self, {"id": None, "method": "GET"})
        headers = self.headers() | {"Accept": "text/event-stream", "Content-Type": None}
        stream.exchange = Exchange("GET", self.url, None, headers, self.key)
        stream.response = stream.exchange.response()
        assert stream.response.status == 200, stream.response.text
        self._exchanges.append(stream.exchange)
        in_background(self._read, stream)
        super().listen(*uris)
        return stream

    def cancel(self, call):
        if self.modern:
            call.exchange.disconnect()
        else:
            super().cancel(call)

    def end_session(self):
        return fetch(self.url, method="DELETE", headers=self.headers(), key=self.key)

    def close(self):
        """Vanishes without a word, as most clients do."""
        for exchange in list(self._exchanges):
            exchange.disconnect()


class SseClient(Client):
    """The HTTP+SSE transport of 2024-11-05."""

    def __init__(self, url, revision="2024-11-05", key=None, headers=None, **options):
        super().__init__(revision, **options)
        self.key, self._headers = key, headers or {}
        self._exchange = Exchange(
            "GET", url, None, {"Accept": "text/event-stream"} | self._headers, key
        )
        self.response = self._exchange.response()
        assert self.response.status == 200, self.response.text
        self.ended, announced = threading.Event(), threading.Event()
        in_background(self._read, announced)
        assert announced.wait(PATIENCE), "no endpoint event"
        self.url = urljoin(url, self.endpoint)

    def _read(self, announced):
        for name, data in self.response.events():
            if name == "endpoint":
                self.endpoint = data
                announced.set()
            else:
                self._receive(data)
        self._hang_up()
        self.ended.set()

    def send(self, message, call=None, body=None):
        headers = {"Content-Type": "application/json"} | self._headers
        response = fetch(self.url, body or message, headers=headers, key=self.key)
        if call:
            call.response = response
            if response.status >= 400:
                call.done.set()
        return response.read()

    def close(self):
        self._exchange.disconnect()
