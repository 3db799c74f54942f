"""Hosts for a container with `egress` to reach, and trying that from inside it."""

import contextlib
import json
import socket
import socketserver
import threading

from .docker import containers, docker

# Prints what came of each `HOST:PORT`: the echo of a line, or the error.
ECHO_SCRIPT = """
import json, socket, sys
def echo(host, _, port):
    try:
        with socket.create_connection((host.strip("[]"), port), 10) as connection:
            connection.sendall(b"hello")
            return connection.recv(100).decode()
    except OSError as error:
        return type(error).__name__
print(json.dumps([echo(*target.rpartition(":")) for target in sys.argv[1:]]))
"""


def is_helper(container):
    return container["Config"]["Labels"].get("remora.role") == "egress"


def helpers(server):
    return [container for container in containers(server) if is_helper(container)]


def container_of(server):
    [found] = (container for container in containers(server) if not is_helper(container))
    return found


def inside(server, *command, **options):
    return docker("exec", container_of(server)["Id"], *command, **options)


def python_in(server, script, *arguments):
    return inside(server, "python3", "-S", "-c", script, *arguments)


def reached(server, *targets):
    """Those of `targets` that echo a line to the server's container."""
    outcomes = json.loads(python_in(server, ECHO_SCRIPT, *targets))
    assert "TimeoutError" not in outcomes
    return [target for target, outcome in zip(targets, outcomes, strict=True) if outcome == "hello"]


class Echo(socketserver.ThreadingTCPServer):
    """Sends back what it gets, after its `greeting`, and then `farewell`."""

    daemon_threads, request_queue_size = True, 512
    greeting = farewell = b""

    def __init__(self, address="127.0.0.1", tls=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, 0), None)
        self.port, self.tls = self.server_address[1], tls
        self.opened, self.closed, self.received = [], [], bytearray()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, connection, client):
        self.opened.append(client)
        with contextlib.suppress(OSError):
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection:
                connection.sendall(self.greeting)
                while data := connection.recv(65536):
                    self.received += data[:100]
                    connection.sendall(data)
                connection.sendall(self.farewell)
        self.closed.append(client)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
