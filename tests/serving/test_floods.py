"""Ways in which a client or a server might pile up work without its being counted."""

import contextlib
import functools
import json
import select
import socket
import sys

import pytest

from harness import LEGACY, MODERN, eventually, fetch, text
from harness.hostile import SERVERS, hostile_config, hostile_service, send
from harness.peers import RemoteMock, local, mock
from harness.questions import FORM, answers_to
from harness.users import key_of, user

MIB = 1 << 20
# Three messages of the size `LARGE` fit one user's share, and each is more than sockets hold.
LIMIT, LARGE = 24 * MIB, 6 * MIB
NO_ROOM = "limits.memory (24.0 MiB)"
ANN, BOB = key_of("ann"), key_of("bob")
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
LISTEN = {"notifications": {"toolsListChanged": True}}

# It asks without reading, and says in the next call how many answers had been kept for it.
PESTERER = """
import json, sys
answers = 0
for message in map(json.loads, sys.stdin):
    method = message.get("method")
    answers += method is None
    if method == "tools/call" and not answers:
        print("".join('{"jsonrpc":"2.0","id":%d,"method":"ping"}\\n' % n for n in range(20000)))
    if method and "id" in message:
        result = {
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
            "tools": [{"name": "pester", "inputSchema": {"type": "object"}}],
        } if method != "tools/call" else {"content": [{"type": "text", "text": str(answers)}]}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


@pytest.fixture(scope="module")
def served(module_remora):
    with hostile_service() as service, RemoteMock() as asker:
        config = hostile_config(service)
        config["servers"] += [mock(), asker.entry("asker")]
        limits = {"memory": f"{LIMIT // MIB}MiB", "drain_timeout": "1s"}
        yield module_remora.serve(config | {"limits": limits, "users": [user("ann"), user("bob")]})


@pytest.fixture
def hogs(gateway):
    """Holds ann's connections. All that a test has made the gateway hold is free afterwards."""
    assert len(gateway.http(key=BOB).names()) > len(SERVERS)
    with contextlib.ExitStack() as sockets:
        yield sockets
    gateway.close_clients()
    eventually(lambda: held(gateway) < MIB)


def held(gateway):
    return gateway.status()["capacity"]["memory"]["used"]


def leave_unread(gateway, hogs, message, path="/mcp", missing=0, accept="application/json"):
    """Sends ann's request but for its last `missing` bytes, and reads nothing."""
    body = json.dumps(message).encode() if message else b""
    head = (
        f"{'POST' if message else 'GET'} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: {accept}\r\n"
        f"Authorization: Bearer {ANN}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    hog = hogs.enter_context(socket.create_connection(("127.0.0.1", gateway.daemon.port)))
    with contextlib.suppress(ConnectionError):
        hog.sendall(head.encode() + body[: len(body) - missing])
    return hog


def first_bytes(hog):
    return hog.recv(1000, socket.MSG_PEEK).decode()


def ask(gateway, key, message):
    return fetch(gateway.url + "/mcp", message, key=key, headers={"Accept": "application/json"})


def padded(size):
    return PING | {"params": {"padding": "x" * size}}


def assert_bob_is_served(gateway, server="shared"):
    assert held(gateway) <= LIMIT
    for size in (10, MIB // 2):
        assert text(ask(gateway, BOB, send(server, "result", size)).json()["result"]) == "x" * size
    assert fetch(gateway.url + "/healthz").read().status == 200


def test_unfinished_uploads_take_most_of_the_memory_but_leave_room_for_others(gateway, hogs):
    def is_taken_or_refused(hog, before):
        return held(gateway) >= before + MIB or select.select([hog], [], [], 0)[0]

    for _ in range(24):
        before = held(gateway)
        hog = leave_unread(gateway, hogs, padded(MIB), missing=1)
        eventually(functools.partial(is_taken_or_refused, hog, before))
    assert held(gateway) > 0.75 * LIMIT
    refused = ask(gateway, ANN, padded(2 * MIB))
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert NO_ROOM in refused.json()["error"]["message"]
    assert_bob_is_served(gateway)


@pytest.mark.parametrize("server", [*SERVERS, "rest"])
def test_a_result_counts_until_its_client_has_read_it(gateway, hogs, server):
    unread = []
    while NO_ROOM not in first_bytes(leave_unread(gateway, hogs, send(server, "result", LARGE))):
        unread.append(held(gateway))
        assert len(unread) <= 3
    assert unread[-1] >= 2 * LARGE
    assert_bob_is_served(gateway, server)


@pytest.mark.parametrize("server", [*SERVERS, "rest"])
def test_a_result_that_can_never_fit_fails_its_call_alone(gateway, hogs, server):
    result = ask(gateway, ANN, send(server, "result", LIMIT)).json()["result"]
    assert result["isError"] and NO_ROOM in text(result)
    assert text(ask(gateway, ANN, send(server, "result", 5)).json()["result"]) == "xxxxx"


def test_the_trees_that_arguments_are_read_as_count(gateway, hogs):
    refused = ask(gateway, ANN, send("rest", None, 1, rows=[0] * 90_000))
    assert NO_ROOM in refused.json()["error"]["message"]


def test_what_a_backends_answer_grows_to_counts(gateway, hogs):
    assert not ask(gateway, ANN, send("rest", None, LARGE)).json()["result"].get("isError")
    # JSON takes six bytes for each of these.
    assert NO_ROOM in text(ask(gateway, ANN, send("rest", None, LARGE, byte=1)).json()["result"])


@pytest.mark.parametrize("server", ["shared", "events"])
def test_a_batch_keeps_the_results_that_fit_and_answers_every_call(gateway, hogs, server):
    answers = ask(gateway, ANN, [send(server, "result", 2 * MIB, id=n) for n in range(20)]).json()
    assert sorted(answer["id"] for answer in answers) == list(range(20))
    whole = [answer for answer in answers if NO_ROOM not in json.dumps(answer)]
    assert 1 <= len(whole) <= 10
    assert all(text(answer["result"]) == "x" * 2 * MIB for answer in whole)


def test_each_message_of_a_batch_counts(gateway, hogs, gate):
    params = {"name": "mock__wait", "arguments": {"gate": str(gate)}}
    batch = [PING | {"id": n, "method": "tools/call", "params": params} for n in range(100)]
    for _ in range(6):
        leave_unread(gateway, hogs, batch)
    eventually(lambda: gate.arrivals() == 600)
    for url in (gateway.url + "/mcp", gateway.sse(key=ANN).url):
        assert fetch(url, batch, key=ANN).read().status == 503
    assert_bob_is_served(gateway)
    gate.open()


def test_streams_count_as_requests_unless_each_has_a_connection_of_its_own(gateway, hogs):
    shared = gateway.sse(revision=MODERN, key=ANN)
    statuses = [shared.start("subscriptions/listen", LISTEN).response.status for _ in range(700)]
    assert set(statuses[:500]) == {202} and set(statuses[-20:]) == {503}
    assert_bob_is_served(gateway)


def test_a_caller_whose_share_is_full_can_still_cancel(remora, gate):
    client = remora.serve({"servers": [mock()], "limits": {"memory": "2MiB"}}).sse("/sse/mock")
    calls = [client.start_call("wait", {"gate": str(gate)}) for _ in range(64)]
    assert calls[-1].response.status == 503
    calls[0].cancel()
    eventually(lambda: client.start("ping").response.status == 202)


def test_the_body_that_an_open_stream_holds_counts(gateway, hogs):
    client = gateway.http(key=ANN)
    message = client.envelope("subscriptions/listen", LISTEN)
    client.submit(message, body=json.dumps(message) + " " * LARGE)
    eventually(lambda: client.notes("subscriptions/acknowledged"))
    assert held(gateway) > LARGE


def test_so_do_the_answers_that_wait_on_a_stream(gateway, hogs):
    stream = leave_unread(gateway, hogs, None, "/sse", accept="text/event-stream")
    path = eventually(lambda: first_bytes(stream).partition("data: ")[2].partition("\n")[0])
    for number in range(4):
        fetch(gateway.url + path, send("shared", "result", LARGE, id=number), key=ANN).read()
    eventually(lambda: held(gateway) > 3 * LARGE)
    assert_bob_is_served(gateway)


def test_a_parked_call_counts_with_its_arguments(gateway, hogs):
    client = gateway.http(key=ANN, answers=answers_to(FORM))
    params = {"name": "asker__ask", "arguments": {"rounds": [{"who": FORM}]}}
    message, parked = client.envelope("tools/call", params), []
    while (call := client.submit(message, body=json.dumps(message) + " " * LARGE)).status == 200:
        parked.append(call.result())
        assert len(parked) <= 3
    assert len(parked) == 3 and NO_ROOM in call.error().message
    assert_bob_is_served(gateway)
    for interim in parked:
        assert "Ada" in text(client.request("tools/call", params | client.responses(interim)))


def test_the_notifications_that_wait_for_a_client_count(gateway, hogs):
    leave_unread(gateway, hogs, send("isolated", "logs", MIB // 2, 24), accept="*/*")
    eventually(lambda: held(gateway) > 3 * MIB)
    assert_bob_is_served(gateway, "isolated")


def test_a_servers_long_error_is_cut(gateway, hogs):
    error = ask(gateway, ANN, send("shared", "error", MIB)).json()["error"]
    assert error == {"code": 1, "message": "x" * (16 << 10) + "…", "data": "x" * MIB}


def test_requests_that_wait_for_a_server_that_does_not_read_count_after_they_are_cancelled(remora):
    with hostile_service() as service:
        limits = {"memory": f"{LIMIT // MIB}MiB", "drain_timeout": "1s"}
        client = remora.serve(hostile_config(service) | {"limits": limits}).http()
        client.start_call("shared__send", {"what": "deafness"}, progress=1)
        eventually(lambda: client.notes("progress"))
        for count in (1, 2):
            call = client.start_call("shared__send", {"padding": "x" * LARGE})
            eventually(lambda count=count: held(remora) > (count + 1) * LARGE)
            call.cancel()
            eventually(lambda count=count: count * LARGE < held(remora) < (count + 1) * LARGE)
        assert NO_ROOM in text(client.call("shared__send", {"padding": "x" * LARGE}))


def test_one_users_open_questions_leave_a_shared_server_free_to_ask_another(remora, remote_mock):
    servers = [remote_mock().entry() | {"isolation": "shared"}]
    remora.serve({"servers": servers, "users": [user("ann"), user("bob")]})
    ann, bob = (remora.http("/mcp/mock", key=key, answers=answers_to(FORM)) for key in (ANN, BOB))
    for _ in range(256):
        assert "inputRequests" in ann.start_call("ask", {"rounds": [{"who": FORM}]}).result()
    assert "Ada" in bob.ask("ask", rounds=[{"who": FORM}])


def test_a_large_answer_arrives_though_its_server_exits_at_once(gateway, hogs):
    result = ask(gateway, ANN, send("isolated", "last words", 2 * MIB)).json()["result"]
    assert text(result) == "x" * 2 * MIB


def test_a_reload_changes_the_limit(remora):
    remora.serve({"limits": {"memory": "4MiB"}})
    assert ask(remora, None, padded(3_700_000)).read().status == 503
    remora.reload({"limits": {"memory": "8MiB"}})
    assert ask(remora, None, padded(3_700_000)).read().status == 200


def test_a_client_on_stdio_is_slowed_instead_of_refused(remora):
    remora.write({"servers": [mock()], "limits": {"memory": "4MiB"}})
    client = remora.stdio(revision=LEGACY[-1])
    calls = [client.start_call("mock__echo", {"text": "x"}) for _ in range(300)]
    assert [text(call.result()) for call in calls] == ["x"] * 300
    too_large = client.start_call("mock__echo", {"text": "x" * 4 * MIB})
    assert "limits.memory" in too_large.error().message


def test_answers_do_not_pile_up_for_a_server_that_does_not_read(remora):
    server = local("deaf", [sys.executable, "-S", "-c", PESTERER])
    client = remora.serve({"servers": [server | {"protocol_version": "2025-11-25"}]}).http()
    assert client.ask("deaf__pester") == "0"
    assert 0 < int(client.ask("deaf__pester")) < 10_000
