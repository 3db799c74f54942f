"""Legacy sessions, which cost nothing and outlive the gateway, and the bridge."""

import base64
import hmac
import json
import re
import socket

import pytest

from harness import ERAS, LEGACY, REVISIONS, HttpClient, eventually, text
from harness.client import INFO
from harness.peers import change_prompts, mock
from harness.questions import ANSWERS, FORM, accept
from harness.sockets import has_open_end
from harness.users import key_of, user

ADA = key_of("ada")
NOTE = "mock://notes/a"


@pytest.fixture(scope="module")
def served(module_remora):
    servers = [mock() | {"isolation": "user"}]
    return module_remora.serve({"servers": servers, "users": [user("ada"), user("bob")]})


def bridge(gateway, revision, key=ADA, **options):
    url, env = gateway.url + "/mcp/mock", {"REMORA_KEY": key}
    return gateway.stdio("bridge", url, revision=revision, env=env, **options)


def test_a_client_carries_on_after_a_restart_with_its_revision_and_capabilities(remora):
    remora.serve({"servers": [mock()]})
    clients = [remora.http("/mcp/mock", revision, answers=ANSWERS) for revision in REVISIONS]
    remora.restart()
    audio = {"content": [{"type": "audio", "data": "AAEC", "mimeType": "audio/wav"}]}
    for client in clients:
        # The client checks the reply against its revision, the first of which has no audio.
        assert not client.call("reply", {"result": audio}).get("isError")
    for client in clients[2:]:
        assert json.loads(client.ask("ask", rounds=[{"who": FORM}])) == {"who": accept("Ada")}


def test_an_ended_or_made_up_session_is_not_found(gateway):
    client = gateway.http("/mcp/mock", LEGACY[-1], key=ADA)
    for forged in ("made-up", client.session[:-2], client.session[::-1]):
        assert client.start("ping", headers={"Mcp-Session-Id": forged}).status == 404
    stream = client.listen()
    assert client.end_session().status in (200, 204)
    stream.wait()
    assert client.start("ping").status == 404


def test_a_session_id_is_signed_as_in_every_release_so_that_it_outlives_an_upgrade(gateway):
    session = gateway.http("/mcp/mock", LEGACY[-1], key=ADA).session
    token = base64.urlsafe_b64decode(session + "==")
    master = re.search(rb"AGE-SECRET-KEY-\w+", (gateway.state / "age.key").read_bytes())[0]
    key = hmac.digest(master, b"remora/v1/seal", "sha256")
    signed = len(b"ada").to_bytes(8, "big") + b"ada" + token[:-16]
    assert token[0] == 1 and token[-16:] == hmac.digest(key, signed, "sha256")[:16]


def test_a_session_id_is_never_a_credential(gateway):
    ada = gateway.http("/mcp/mock", LEGACY[-1], key=ADA)
    on_sse = gateway.sse("/sse/mock", key=ADA)
    for client in (ada, on_sse):
        client.key = None
        assert client.start("tools/list").status == 401
        client.key = key_of("bob")
        assert client.start("tools/list").status in (403, 404)
    assert ada.end_session().status in (403, 404)
    ada.key = ADA
    assert ada.names()


def test_a_stream_needs_a_session(gateway):
    client = HttpClient(gateway.url + "/mcp", LEGACY[-1], key=ADA)
    with pytest.raises(AssertionError):
        client.listen()
    assert client.end_session().status in (400, 405)


def test_ten_thousand_abandoned_sessions_cost_no_process_and_little_memory(remora, journal):
    remora.serve({"servers": [mock(journal=journal) | {"isolation": "session"}]}).wait_for("mock")
    client = HttpClient(remora.url, LEGACY[-1])
    params = {"protocolVersion": LEGACY[-1], "capabilities": {}, "clientInfo": INFO}
    body = json.dumps(client.envelope("initialize", params))
    hello = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    sessions = set()

    def greet_a_hundred():
        """On one connection and without waiting, which takes a fraction of the time."""
        last = hello.replace("Host:", "Connection: close\r\nHost:")
        with socket.create_connection(("127.0.0.1", remora.daemon.port)) as connection:
            connection.sendall((hello * 99 + last).encode())
            sessions.update(re.findall(r"(?i)mcp-session-id: (\S+)", connection.makefile().read()))

    greet_a_hundred()
    before = remora.daemon.memory()
    for _ in range(99):
        greet_a_hundred()
    assert len(sessions) == 10_000
    assert remora.daemon.memory() - before < 10 * 2**20
    assert len(journal.pids()) == 1


@pytest.mark.parametrize("revision", REVISIONS)
def test_the_bridge_carries_calls_progress_and_notifications(gateway, revision):
    client = bridge(gateway, revision)
    assert "echo" in client.names()
    client.call("count", progress="p")
    assert [note["progress"] for note in client.notes("progress")] == [1, 2, 3]
    client.listen(NOTE)

    def updates():
        client.ask("announce", method="resources/updated", params={"uri": NOTE})
        return client.notes("resources/updated")

    assert eventually(updates)[0]["uri"] == NOTE
    client.process.stdin.close()
    assert client.process.wait(30) == 0


@pytest.mark.parametrize("revision", ERAS)
def test_the_bridge_carries_questions_and_cancellations(remora, gate, journal, revision):
    client = bridge(
        remora.serve({"servers": [mock(journal=journal)]}), revision, "", answers=ANSWERS
    )
    assert json.loads(client.ask("ask", rounds=[{"who": FORM}])) == {"who": accept("Ada")}
    held = gate.hold(client)
    assert client.ask("echo", text="not blocked") == "not blocked"
    held.cancel()
    eventually(lambda: journal.params("notifications/cancelled"))


def test_the_bridge_mirrors_arguments_into_headers_for_a_modern_client(remora):
    region = {"region": {"type": "string", "x-mcp-header": "Region"}}
    locate = {"name": "locate", "inputSchema": {"type": "object", "properties": region}}
    client = bridge(remora.serve({"servers": [mock(tools=[locate])]}), ERAS[1], "")
    assert client.names() == ["locate"]
    assert "north" in client.ask("locate", region="north")


@pytest.mark.parametrize("revision", ERAS)
def test_the_bridge_rides_out_a_restart(remora, gate, revision):
    client = bridge(remora.serve({"servers": [mock()]}), revision, "")
    client.listen()
    cut = gate.hold(client)
    remora.daemon.kill()
    remora.daemon.wait()
    reply = cut.wait().reply
    assert "error" in reply or reply["result"]["isError"]
    # A call that is written to a connection whose end the bridge has not seen yet may have run.
    eventually(lambda: not has_open_end(remora.daemon.port))
    waiting = client.start_call("echo", {"text": "sent while it was down"})
    remora.restart()
    assert text(waiting.result()) == "sent while it was down"
    assert gate.arrivals() == 1

    before = len(client.notes("prompts/list_changed"))

    def notified():
        change_prompts(client)
        return len(client.notes("prompts/list_changed")) > before

    eventually(notified)


def test_the_bridge_says_when_its_key_is_wrong(gateway):
    client = bridge(gateway, ERAS[1], "wrong")
    assert "key" in client.start("tools/list").error().message
