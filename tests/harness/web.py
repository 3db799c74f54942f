"""HTTP/1, with no redirects, retries or proxies to hide what the server did."""

import contextlib
import http.client
import json
import socket
import threading
from urllib.parse import urlsplit

from .tls import trusting
from .waiting import PATIENCE


class Response:
    """Status and headers. The body is read on demand, whole or as server-sent events."""

    def __init__(self, connection, sock):
        self._connection, self._socket = connection, sock
        self._body = connection.getresponse()
        self.status = self._body.status
        self.headers = self._body.headers
        self.content_type = self.headers.get_content_type()
        self.comments = []
        self._text, self._reading = None, threading.Lock()

    # Python 3.11's `cached_property` would make all responses wait for one that is slow.
    @property
    def text(self):
        with self._reading:
            if self._text is None:
                with self._body, contextlib.closing(self._connection):
                    self._text = self._body.read().decode()
        return self._text

    def read(self):
        """Takes the whole body now, which frees the connection."""
        _ = self.text
        return self

    def json(self):
        return json.loads(self.text)

    def events(self):
        """Yields (name, data) until the stream ends or is cut."""
        self._socket.settimeout(None)
        name, data = "message", []
        cut = contextlib.suppress(OSError, http.client.HTTPException)
        with self._body, contextlib.closing(self._connection), cut:
            for raw in self._body:
                field, _, value = raw.decode().rstrip("\r\n").partition(":")
                value = value.removeprefix(" ")
                if raw.startswith(b":"):
                    self.comments.append(value)
                elif field == "event":
                    name = value
                elif field == "data":
                    data.append(value)
                elif not field:
                    if any(data):
                        yield name, "\n".join(data)
                    name, data = "message", []


class Exchange:
    """One request on a connection of its own."""

    def __init__(self, method, url, body=None, headers=None, key=None):
        headers = dict(headers or {})
        if key:
            headers["Authorization"] = f"Bearer {key}"
        if isinstance(body, dict | list):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        parts = urlsplit(url)
        if parts.scheme == "https":
            self._connection = http.client.HTTPSConnection(
                parts.netloc, timeout=PATIENCE, context=trusting("http/1.1")
            )
        else:
            self._connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
        self._connection.connect()
        self._socket = self._connection.sock
        # A server may answer and hang up before it has read a body that it refuses.
        with contextlib.suppress(ConnectionError):
            self._connection.request(
                method,
                parts._replace(scheme="", netloc="").geturl() or "/",
                body.encode() if isinstance(body, str) else body,
                {name: value for name, value in headers.items() if value is not None},
            )

    def response(self):
        return Response(self._connection, self._socket)

    def disconnect(self):
        with contextlib.suppress(OSError):
            # Not the method of a TLS socket, which would pull TLS from under a reading thread.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


def fetch(url, body=None, *, method=None, headers=None, key=None):
    """GET, or POST if there is a body. A dict or a list is sent as JSON."""
    return Exchange(
        method or ("GET" if body is None else "POST"), url, body, headers, key
    ).response()
