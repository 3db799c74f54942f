"""Ways in which a client or a server might pile up work without its being counted."""

import contextlib
import json
import socket
import sys

import pytest

from harness import MODERN, eventually, fetch
from harness.peers import local, mock
from harness.sockets import has_read_everything

CAPACITY, UNIT, ROOM = 16_384, 32 << 10, 40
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
    """A gateway whose capacity, all but `ROOM`, is taken by bodies that lack their last byte."""
    remora = module_remora.serve({"servers": [mock()]})
    remora.wait_for("mock")
    with contextlib.ExitStack() as hogs:
        for weight in [CAPACITY // 16] * 15 + [CAPACITY // 16 - ROOM]:
            size = (weight - 1) * UNIT
            hog = hogs.enter_context(socket.create_connection(("127.0.0.1", remora.daemon.port)))
            head = f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {size + 1}\r\n\r\n"
            hog.sendall(head.encode() + bytes(size))
        eventually(lambda: has_read_everything(remora.daemon.port))
        yield remora


@pytest.fixture
def crowded(gateway):
    """The same, once the streams of earlier tests have gone."""
    eventually(lambda: pings(gateway.url + "/mcp", ROOM).status == 200)
    return gateway


def pings(url, count):
    return fetch(url, [{"jsonrpc": "2.0", "id": n, "method": "ping"} for n in range(count)]).read()


def test_each_message_of_a_batch_counts(crowded):
    for url in (crowded.url + "/mcp", crowded.sse().url):
        refused = pings(url, ROOM + 1)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")


def test_streams_count_unless_each_has_a_connection_of_its_own(crowded):
    client = crowded.http()
    for _ in range(ROOM + 1):
        assert client.listen().reply is None
    shared = crowded.sse(revision=MODERN)
    statuses = [shared.start("subscriptions/listen", LISTEN).response.status for _ in range(50)]
    assert statuses == [202] * ROOM + [503] * (50 - ROOM)


def test_the_body_that_an_open_stream_holds_counts(crowded):
    client = crowded.http()
    message = client.envelope("subscriptions/listen", LISTEN)
    client.submit(message, body=json.dumps(message) + " " * 10 * UNIT)
    eventually(lambda: client.notes("subscriptions/acknowledged"))
    assert pings(crowded.url + "/mcp", ROOM - 10).status == 200
    assert pings(crowded.url + "/mcp", ROOM - 9).status == 503


def test_an_answer_counts_until_its_client_has_read_it(crowded):
    # More than the sockets between them hold.
    params = {"name": "mock__echo", "arguments": {"text": "x" * 1024, "times": 12 << 10}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    unread = fetch(crowded.url + "/mcp", call, headers={"Accept": "application/json"})
    assert pings(crowded.url + "/mcp", 1).status == 503
    assert len(unread.json()["result"]["content"][0]["text"]) == 12 << 20
    eventually(lambda: pings(crowded.url + "/mcp", ROOM).status == 200)


def test_so_do_the_answers_that_wait_behind_it_on_a_stream(crowded):
    def ended():
        return crowded.run("logs", "--json", "--method", "tools/call").stdout.count("\n")

    events = fetch(crowded.url + "/sse", headers={"Accept": "text/event-stream"}).events()
    url = crowded.url + next(events)[1]
    # Each alone leaves room, and all of them fit the stream's queue.
    params = {"name": "mock__echo", "arguments": {"text": "x" * 1024, "times": 1024}}
    calls = [
        {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params} for n in range(16)
    ]
    before = ended()
    accepted = [fetch(url, call).read().status for call in calls].count(202)
    eventually(lambda: ended() == before + accepted)
    eventually(lambda: pings(crowded.url + "/mcp", 1).status == 503)
    events.close()
    eventually(lambda: pings(crowded.url + "/mcp", ROOM).status == 200)


def test_answers_do_not_pile_up_for_a_server_that_does_not_read(remora):
    server = local("deaf", [sys.executable, "-S", "-c", PESTERER])
    client = remora.serve({"servers": [server | {"protocol_version": "2025-11-25"}]}).http()
    assert client.ask("deaf__pester") == "0"
    assert 0 < int(client.ask("deaf__pester")) < 10_000
