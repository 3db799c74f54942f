"""Connections to servers at `ulimit -n 1024`: their bound, and each caller's and server's share."""

import contextlib
import socket
import threading

import pytest

from harness import LEGACY, eventually, program, text
from harness.apis import tool
from harness.questions import ANSWERS, FORM
from harness.users import key_of, user

LIMIT = 384
REFUSAL = f"share of the {LIMIT} connections to servers that `ulimit -n` allows"


class Api:
    """Answers `/quick`, and holds every other request until it is released."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.held = []
        self.released = threading.Event()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection = self.listener.accept()[0]
                threading.Thread(target=self.serve, args=[connection], daemon=True).start()

    def serve(self, connection):
        with connection, contextlib.suppress(OSError):
            while request := connection.recv(4096):
                if not request.startswith(b"GET /quick"):
                    self.held.append(connection)
                    self.released.wait()
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    def tool(self, name, path, server):
        return tool(name, f"{self.url}/{path}", timeout="5m") | {"server": server}

    def close(self):
        self.released.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@pytest.fixture
def open_files():
    return 1024


@pytest.fixture
def remora(remora, open_files):
    command = remora.command
    limited = [program("prlimit"), f"--nofile={open_files}"]
    remora.command = lambda *arguments: [*limited, *command(*arguments)]
    return remora


@pytest.fixture
def new_api(remora):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Api()))


def flood(clients, name, count, held):
    """Starts calls, and waits until each is `held` or has been refused. Returns those held."""
    calls = [clients[number % len(clients)].start_call(name) for number in range(count)]
    eventually(lambda: held() + sum(call.done.is_set() for call in calls) >= count)
    refused = [call for call in calls if call.done.is_set()]
    assert refused and all(REFUSAL in text(call.result()) for call in refused)
    return [call for call in calls if call not in refused]


def test_one_user_gets_most_connections_and_leaves_some_even_to_the_same_server(remora, new_api):
    api = new_api()
    tools = [api.tool("hang", "hang", "api"), api.tool("quick", "quick", "api")]
    remora.serve({"tools": tools, "users": [user("ann"), user("bob")]})
    ann, bob = (remora.http(key=key_of(name)) for name in ("ann", "bob"))
    held = flood([ann], "hang", 400, lambda: len(api.held))
    assert LIMIT * 2 / 3 < len(held) == len(api.held) < LIMIT

    calls = [bob.start_call("quick") for _ in range(20)]
    assert [text(call.result()) for call in calls] == ["hi"] * 20
    api.released.set()
    assert {text(call.result()) for call in held} == {"hi"}
    assert ann.ask("quick") == "hi"


def test_a_server_that_hangs_for_everybody_leaves_connections_to_others(remora, new_api):
    api, other = new_api(), new_api()
    tools = [
        api.tool("hang", "hang", "hanging"),
        api.tool("same_origin", "quick", "neighbour"),
        other.tool("other_origin", "quick", "other"),
    ]
    names = [f"user{number}" for number in range(40)]
    remora.serve({"tools": tools, "users": [user(name) for name in names]})
    clients = [remora.http(key=key_of(name)) for name in names]
    assert len(flood(clients, "hang", 400, lambda: len(api.held))) < LIMIT
    assert clients[0].ask("same_origin") == clients[0].ask("other_origin") == "hi"


def test_idle_connections_give_way_to_calls(remora, new_api):
    apis = [new_api() for _ in range(3)]
    tools = [api.tool(f"hang{number}", "hang", f"api{number}") for number, api in enumerate(apis)]
    client = remora.serve({"tools": tools}).http()
    at_rest = remora.daemon.open_files()
    for number, api in enumerate(apis):
        calls = [client.start_call(f"hang{number}") for _ in range(250)]
        eventually(lambda api=api: len(api.held) == 250)
        eventually(lambda: remora.daemon.open_files() <= at_rest + 250 + LIMIT, timeout=1)
        api.released.set()
        assert {text(call.result()) for call in calls} == {"hi"}


def test_a_server_that_floods_pings_and_takes_no_answers_is_bounded_and_stays_up(
    remora, remote_mock, new_api
):
    held, released = [], threading.Event()

    def hold_answers(message):
        if "method" not in message:
            held.append(message)
            released.wait()
            return 202, ""

    upstream = remote_mock(intercept=hold_answers)
    api = new_api()
    remora.serve({"servers": [upstream.entry()], "tools": [api.tool("quick", "quick", "api")]})
    remora.wait_for("mock")
    client, at_rest = remora.http(), remora.daemon.open_files()
    try:
        [session] = upstream.sessions.values()
        for number in range(1000):
            session["link"].send({"jsonrpc": "2.0", "id": f"p{number}", "method": "ping"})
        eventually(lambda: len(held) > 300)
        # Each failure also asks for a health check, which finds no room either.
        for _ in range(2):
            assert REFUSAL in text(client.call("mock__echo", {"text": "hi"}))
        assert remora.daemon.open_files() <= at_rest + LIMIT
        assert client.ask("quick") == "hi"
    finally:
        released.set()
    eventually(lambda: client.ask("mock__echo", text="hi") == "hi")
    assert remora.server("mock")["restarts"] == 0 and list(upstream.sessions.values()) == [session]


@pytest.mark.parametrize("open_files", [128])
def test_parked_calls_keep_their_share_and_can_still_be_answered(remora, remote_mock):
    remora.serve({"servers": [remote_mock().entry()]})
    client = remora.http("/mcp/mock", answers=ANSWERS)
    params = {"name": "ask", "arguments": {"rounds": [{"who": FORM}]}}
    parked = []
    while "requestState" in (result := client.start("tools/call", params).result()):
        parked.append(result)
        assert len(parked) < 48
    assert "share of the 48 connections" in text(result)
    assert "Ada" in text(client.request("tools/call", params | client.responses(parked[0])))
    assert client.ask("echo", text="hi") == "hi"


@pytest.mark.parametrize("open_files", [128])
def test_the_streams_of_many_sessions_leave_room_for_calls(remora, remote_mock):
    upstream = remote_mock()
    remora.serve({"servers": [upstream.entry() | {"isolation": "session"}]})
    clients = [remora.http("/mcp/mock", LEGACY[-1]) for _ in range(50)]
    for some in clients[:25], clients[25:]:
        calls = [client.start_call("echo", {"text": "hi"}) for client in some]
        assert {text(call.result()) for call in calls} == {"hi"}
    assert len(upstream.sessions) > 48


def test_a_server_that_is_full_of_calls_is_not_taken_for_dead(remora, remote_mock, gate):
    upstream = remote_mock()
    remora.serve({"servers": [upstream.entry()]})
    client = remora.http("/mcp/mock")
    held = gate.hold(client)
    refused = []
    upstream.intercept = lambda message: refused.append(message["method"]) or (503, "Full")

    def checked_again():
        client.call("echo")
        return refused.count("ping") >= 2

    eventually(checked_again, timeout=20)
    upstream.intercept = None
    gate.open()
    assert text(held.result()) == "released"
