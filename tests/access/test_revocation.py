"""A key or a right that is taken away is gone at once, for open streams and waiting calls too."""

import json
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest

from harness import ERAS, LEGACY, MODERN, WAYS_IN, eventually, text
from harness.peers import mock
from harness.questions import ANSWERS, FORM, accept
from harness.users import key, key_of, user

OPEN, SECRET = "mock://notes/open", "mock://notes/secret"
NO_ROUNDS = {"match": "mock/ask", "when": "has(args.rounds)"}


@pytest.mark.parametrize(
    "revoked",
    [
        [user("bob")],
        [user("ada", keys=[key("other")])],
        [user("ada", keys=[key("ada", scopes=["metrics"])])],
    ],
    ids=["user", "key", "scope"],
)
def test_a_revoked_key_loses_its_open_streams_at_once(remora, revoked):
    remora.serve({"servers": [mock()], "users": [user("ada")]})
    on_sse, *on_http = (remora.connect(*way, key=key_of("ada")) for way in WAYS_IN)
    streams = [client.listen() for client in on_http]
    remora.reload({"servers": [mock()], "users": revoked})
    assert on_sse.ended.wait(30)
    assert all(stream.wait() for stream in streams)
    assert {client.start("tools/list").status for client in on_http} <= {401, 403}


def test_a_request_whose_body_comes_after_the_revocation_is_refused(remora, journal):
    servers = [mock(journal=journal)]
    remora.serve({"servers": servers, "users": [user("ada")]}).wait_for("mock")
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}
    )
    with socket.create_connection(("127.0.0.1", remora.daemon.port), timeout=30) as connection:
        connection.sendall(
            f"POST /mcp/mock HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            f"Authorization: Bearer {key_of('ada')}\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        remora.reload({"servers": servers, "users": [user("bob")]})
        connection.sendall(body.encode())
        assert connection.recv(12) == b"HTTP/1.1 401"
    assert journal.calls() == []


def test_a_key_that_expires_loses_its_open_streams(remora):
    soon = datetime.now(UTC) + timedelta(seconds=4)
    remora.serve({"users": [user("ada")]})
    on_sse, *on_http = (remora.connect(*way, key=key_of("ada")) for way in WAYS_IN)
    streams = [client.listen() for client in on_http]
    remora.reload({"users": [user("ada", keys=[key("ada", expires=soon.isoformat())])]})
    assert on_sse.ended.wait(30)
    assert all(stream.wait() for stream in streams)
    assert datetime.now(UTC) >= soon


def test_a_lost_right_ends_updates_on_a_stream_that_stays_open(remora):
    def config(**rules):
        users = [user("ada", allow=["*"], **rules)]
        return {"servers": [mock(resources=[OPEN, SECRET])], "users": users}

    remora.serve(config())
    clients = [remora.connect(*way, "mock", key=key_of("ada")) for way in WAYS_IN]
    for client in clients:
        client.listen(OPEN, SECRET)
    remora.reload(config(deny=[f"mock/resource:{SECRET}"]))

    def everyone_heard():
        for uri in (SECRET, OPEN):
            clients[0].ask("announce", method="resources/updated", params={"uri": uri})
        return all(client.notes("resources/updated") for client in clients)

    eventually(everyone_heard)
    assert SECRET not in str([client.notes("resources/updated") for client in clients])


@pytest.mark.parametrize("revision", ERAS)
def test_a_lost_right_ends_a_call_that_waits_for_an_answer(remora, journal, revision):
    def config(**rules):
        server = mock(revision=revision, journal=journal) | {"isolation": "user"}
        return {"servers": [server], "users": [user("ada", allow=["*"], **rules)]}

    client = remora.serve(config()).http("/mcp/mock", key=key_of("ada"), answers=ANSWERS)
    params = {"name": "ask", "arguments": {"rounds": [{"who": FORM}]}}
    retry = params | client.responses(client.start("tools/call", params).result())
    remora.reload(config(deny=["mock/ask"]))
    if revision != MODERN:
        eventually(lambda: journal.params("notifications/cancelled"))
    assert client.start("tools/call", retry).error().code == -32602
    assert "Ada" not in journal.path.read_text()


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("lost", ["right", "condition", "key", "server"])
def test_a_legacy_clients_answer_counts_only_while_its_right_does(remora, journal, revision, lost):
    servers = [mock(revision=revision, journal=journal) | {"isolation": "user"}]
    remora.serve({"servers": servers, "users": [user("ada")]})
    saved = threading.Event()
    answers = {FORM["method"]: lambda _: saved.wait() and accept("Ada")}
    client = remora.http("/mcp", LEGACY[-1], key=key_of("ada"), answers=answers)
    call = client.start_call("mock__ask", {"rounds": [{"who": FORM}]})
    eventually(lambda: client.questions)
    remora.reload(
        {
            "right": {"servers": servers, "users": [user("ada", deny=["mock/ask"])]},
            "condition": {"servers": servers, "users": [user("ada", deny=[NO_ROUNDS])]},
            "key": {"servers": servers, "users": [user("ada", keys=[key("other")])]},
            "server": {"users": [user("ada")]},
        }[lost]
    )
    if lost == "server":
        saved.set()
        assert json.loads(text(call.result())) == {"who": accept("Ada")}
    else:
        assert call.error().code == -32602
        assert journal.calls() == ["ask"]
