"""Many bare connections, which send only what a test tells them to."""

import contextlib
import http.client
import json
import resource
import socket

from .waiting import PATIENCE


def request(method, path, body=b"", key=None, **headers):
    """The bytes of a request. A header's name has `_` for `-`, and a dict is sent as JSON."""
    if isinstance(body, dict):
        body = json.dumps(body).encode()
    headers = {"Host": "127.0.0.1", "Content_Length": len(body)} | headers
    if key:
        headers["Authorization"] = f"Bearer {key}"
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


class Link(socket.socket):
    def say(self, data):
        # The gateway may have hung up already.
        with contextlib.suppress(ConnectionError):
            self.sendall(data)
        return self

    def response(self):
        """The next one. Unless it is an event stream, its body is read into `text`."""
        response = http.client.HTTPResponse(self)
        with response:
            response.begin()
            response.text = None if response.chunked else response.read().decode()
        return response

    def is_closed(self):
        """Whether the gateway has hung up. What it has sent is thrown away."""
        self.setblocking(False)
        try:
            while self.recv(1 << 16):
                pass
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        finally:
            self.settimeout(PATIENCE)
        return True


class Crowd(contextlib.ExitStack):
    """Closes its connections when it is left."""

    def __init__(self):
        super().__init__()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def connect(self, address, data=b""):
        """`address` is a port on loopback, or the path of a Unix socket."""
        is_port = isinstance(address, int)
        link = self.enter_context(Link(socket.AF_INET if is_port else socket.AF_UNIX))
        link.connect(("127.0.0.1", address) if is_port else str(address))
        link.settimeout(PATIENCE)
        return link.say(data)
