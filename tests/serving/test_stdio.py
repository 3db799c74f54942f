"""Remora as a server on stdio, which is how editors launch it."""

import json

import pytest

from harness import ERAS, LEGACY, META, MODERN, REVISIONS, StdioClient, alive, eventually, text
from harness.peers import inspect, mock


@pytest.fixture(autouse=True)
def config(remora, journal):
    limits = {"request_size": "1MiB"}
    remora.write({"log": {"level": "debug"}, "limits": limits, "servers": [mock(journal=journal)]})


def errors(client):
    return [message["error"] for message in client.received if "error" in message]


@pytest.mark.parametrize("revision", REVISIONS)
def test_every_revision_is_served_and_stdout_holds_only_protocol(remora, revision):
    client = remora.stdio(revision=revision)
    assert "mock__echo" in client.names()
    assert client.ask("mock__shout", stdout="stray text", stderr="complaint") == "shouted"
    client.call("mock__count", progress=5)
    assert [note["progress"] for note in client.notes("progress")] == [1, 2, 3]
    client.process.stdin.close()
    assert client.process.wait(30) == 0
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in client.raw)


def test_stdio_is_what_the_bare_command_serves(remora):
    client = remora.adopt(StdioClient(remora.command()))
    assert client.ask("mock__echo", text="hi") == "hi"


def test_a_client_may_probe_for_the_modern_revision_and_then_shake_hands(remora):
    client = remora.stdio()
    assert MODERN in client.describe()["supportedVersions"]
    future = client.start("server/discover", {"_meta": {META + "protocolVersion": "2099-01-01"}})
    assert future.error().code == -32022
    client.revision = LEGACY[-1]
    assert client.shake_hands().ask("mock__echo", text="hi") == "hi"


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize(
    "line",
    [b"not json", b"\xff\xfe", b"[" * 100_000, b'{"jsonrpc":"2.0","id":9,"method":7}'],
    ids=["text", "binary", "deep", "wrong shape"],
)
def test_a_bad_line_gets_an_error_and_the_next_one_works(remora, revision, line):
    client = remora.stdio(revision=revision)
    client.write(line + b"\n")
    assert eventually(lambda: errors(client))[0]["code"] in (-32700, -32600)
    assert client.ask("mock__echo", text="hi") == "hi"


def test_a_line_over_the_limit_gets_one_error_that_names_it(remora):
    client = remora.stdio()
    client.start_call("mock__echo", {"text": "x" * 3 * 2**20})
    assert client.ask("mock__echo", text="hi") == "hi"
    [error] = errors(client)
    assert "request_size" in error["message"]


def test_blank_lines_and_carriage_returns_are_harmless(remora):
    client = remora.stdio()
    client.write(b"\n\r\n")
    message = client.envelope("tools/list")
    assert client.submit(message, body=json.dumps(message) + "\r").result()["tools"]
    assert errors(client) == []


def test_a_batch_is_answered_in_the_revision_that_has_them(remora):
    client = remora.stdio(revision="2025-03-26")
    client.send([client.envelope("ping", id="a"), client.envelope("ping", id="b")])
    [line] = eventually(lambda: client.raw[1:])
    assert sorted(reply["id"] for reply in json.loads(line)) == ["a", "b"]


@pytest.mark.parametrize("revision", ERAS)
def test_a_cancelled_call_is_cancelled_upstream_and_never_answered(remora, revision, gate, journal):
    client = remora.stdio(revision=revision)
    cancelled = gate.hold(client, "mock__wait", progress=1)
    kept = gate.hold(client, "mock__wait")
    cancelled.cancel()
    [note] = eventually(lambda: journal.params("notifications/cancelled"))
    assert note["requestId"] == journal.events("tools/call")[0]["message"]["id"]
    gate.open()
    assert text(kept.result()) == "released"
    client.ask("mock__echo")
    assert (cancelled.reply, client.notes("progress")) == (None, [])


def test_requests_piped_in_are_answered_before_the_end_of_input_stops_it(remora):
    client = remora.stdio()
    call = client.start_call("mock__inspect")
    client.process.stdin.close()
    pid = json.loads(text(call.result()))["pid"]
    assert client.process.wait(30) == 0
    assert not alive(pid)


def test_sigterm_stops_it_and_its_servers_although_stdin_is_open(remora):
    client = remora.stdio()
    pid = inspect(client, "mock__inspect")["pid"]
    assert client.process.stop() == 0
    assert not alive(pid)


def test_copies_run_side_by_side_with_each_other_and_the_daemon(remora):
    clients = [remora.stdio(), remora.serve().http(), remora.stdio()]
    assert len({inspect(client, "mock__inspect")["pid"] for client in clients}) == 3
    clients[2].close()
    assert remora.server("mock")["state"] == "ready"


def test_an_invalid_file_stops_it_with_the_fault_on_stderr(remora):
    remora.write("serverz: []\n")
    done = remora.run(expect=1)
    assert done.stdout == ""
    assert "remora.yaml:1" in done.stderr


def test_tools_and_call_reach_a_server_with_no_daemon(remora, journal):
    assert "mock__echo" in remora.run("tools").stdout
    assert "a fish" in remora.run("call", "mock__echo", "--args", '{"text": "a fish"}').stdout
    remora.run("call", "mock__crash", expect=1)
    assert not any(map(alive, journal.pids()))
