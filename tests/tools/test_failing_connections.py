"""Backends that close idle connections, read nothing, or have an address that is silent."""

import contextlib
import select
import socket
import subprocess

import pytest

from harness import eventually, program, text
from harness.apis import tool
from harness.waiting import PATIENCE

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


class Backend:
    """A port whose every byte the test writes."""

    def __init__(self, stack, host="127.0.0.1"):
        self.stack = stack
        self.listener = stack.enter_context(socket.create_server((host, 0)))
        self.listener.settimeout(PATIENCE)
        self.port = self.listener.getsockname()[1]
        self.url = f"http://{host}:{self.port}"

    def accept(self):
        connection = self.stack.enter_context(self.listener.accept()[0])
        connection.settimeout(PATIENCE)
        return connection

    def idle_connections(self, client, count=1):
        calls = [client.start_call("get") for _ in range(count)]
        connections = [self.accept() for _ in calls]
        # All have a request before any comes free, or one call could take another's.
        assert all(connection.recv(4096) for connection in connections)
        for connection in connections:
            connection.sendall(OK)
        assert [text(call.result()) for call in calls] == ["hi"] * count
        return connections

    def assert_next_request_is_new(self, client):
        call = client.start_call("marker")
        assert answer(self.accept()).startswith(b"GET /marker ")
        assert text(call.result()) == "hi"


def answer(connection, response=OK):
    request = connection.recv(4096)
    connection.sendall(response)
    return request


def hang_up(connection, after=b""):
    request = answer(connection, after)
    connection.close()
    return request


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def backend(stack):
    return Backend(stack)


@pytest.fixture
def client(remora, backend):
    tools = [
        tool("get", backend.url),
        tool("marker", backend.url + "/marker"),
        tool("post", backend.url, http_method="POST", input={"text": {"type": "string"}}),
        tool("trigger", backend.url) | {"annotations": {"read_only": False}},
        tool("search", backend.url, http_method="POST") | {"annotations": {"read_only": True}},
    ]
    return remora.serve({"tools": tools}).http()


def test_a_get_that_meets_a_closing_connection_is_sent_again_on_a_new_one(backend, client):
    connections = backend.idle_connections(client, 2)
    call = client.start_call("get")
    [used], _, _ = select.select(connections, [], [], PATIENCE)
    assert hang_up(used) == answer(backend.accept())
    assert text(call.result()) == "hi"


def test_it_is_sent_again_only_once(backend, client):
    [idle] = backend.idle_connections(client)
    call = client.start_call("get")
    hang_up(idle)
    hang_up(backend.accept())
    assert "did not answer" in text(call.result())
    backend.assert_next_request_is_new(client)


@pytest.mark.parametrize(
    ("name", "sent"), [("post", b""), ("search", b""), ("trigger", b""), ("get", b"H")]
)
def test_a_request_that_may_have_changed_something_is_not(backend, client, name, sent):
    [idle] = backend.idle_connections(client)
    call = client.start_call(name)
    hang_up(idle, sent)
    assert "did not answer" in text(call.result())
    backend.assert_next_request_is_new(client)


def test_a_connection_is_not_kept_for_longer_than_its_server_says(backend, client):
    call = client.start_call("get")
    answer(backend.accept(), OK.replace(b"OK", b"OK\r\nKeep-Alive: timeout=0"))
    assert text(call.result()) == "hi"
    backend.assert_next_request_is_new(client)


def test_headers_beyond_64_kib_are_refused_by_name(backend, client):
    call = client.start_call("get")
    with contextlib.suppress(ConnectionError):
        answer(backend.accept(), OK.replace(b"OK", b"OK\r\nX: " + b"x" * 200_000))
    assert "headers may take 64 KiB" in text(call.result())


def test_a_cancelled_call_frees_its_socket_though_the_backend_reads_nothing(
    remora, backend, client
):
    call = client.start_call("post", {"text": "x" * 12_000_000})
    assert backend.accept().recv(4) == b"POST"
    before = remora.daemon.open_files()
    call.cancel()
    # The client's connection, and the backend's.
    eventually(lambda: remora.daemon.open_files() <= before - 2, timeout=20)


def test_a_silent_address_does_not_keep_a_name_from_being_reached(remora, stack):
    addresses = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
    hosts = remora.write("".join(f"{it} api.localhost\n" for it in addresses), "hosts")
    # Only Remora sees this file, in a mount namespace of its own.
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    with_hosts = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, hosts]
    if subprocess.run([*with_hosts, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed")
    command = remora.command
    remora.command = lambda *arguments: [*with_hosts, *command(*arguments)]

    # Each address answers on one port, so the resolver's order does not matter.
    backends = [Backend(stack, address) for address in addresses]
    for live, backend in zip(addresses, backends, strict=True):
        for silent in set(addresses) - {live}:
            stack.enter_context(socket.create_server((silent, backend.port), backlog=0))
            # This fills the queue, so that the next attempt gets no reply.
            stack.enter_context(socket.create_connection((silent, backend.port)))
    tools = [tool(f"at_{it.port}", f"http://api.localhost:{it.port}") for it in backends]
    client = remora.serve({"tools": tools}).http()
    for backend in backends:
        call = client.start_call(f"at_{backend.port}")
        answer(backend.accept())
        assert text(call.result()) == "hi"
