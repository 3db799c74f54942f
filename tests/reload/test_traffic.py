"""What clients notice of a reload: no lost call, no cut stream, and news of their own lists."""

import threading

import pytest

from harness import ERAS, WAYS_IN, alive, eventually, text
from harness.peers import change_prompts, inspect, mock
from harness.users import key_of, user
from harness.waiting import PATIENCE


def test_an_unrelated_edit_cuts_no_call_and_no_stream(remora, gate):
    remora.serve({"servers": [mock()]})
    clients = [remora.connect(*way, "mock") for way in WAYS_IN]
    streams = [client.listen() for client in clients]
    calls = [gate.hold(client) for client in clients]
    remora.reload({"servers": [mock("other"), mock()]})
    remora.wait_for("other")
    gate.open()
    assert [text(call.result()) for call in calls] == ["released"] * 3
    change_prompts(clients[0])
    for client in clients:
        eventually(lambda client=client: client.notes("prompts/list_changed"))
        assert client.notes("tools/list_changed") == []
    assert not any(stream.done.is_set() for stream in streams if stream)


@pytest.mark.parametrize("revision", ERAS)
def test_a_call_finishes_on_a_removed_server(remora, gate, revision):
    client = remora.serve({"servers": [mock()]}).http("/mcp", revision)
    pid, call = inspect(client, "mock__inspect")["pid"], gate.hold(client, "mock__wait")
    remora.reload({"servers": []})
    assert client.names() == []
    gate.open()
    assert text(call.result()) == "released"
    eventually(lambda: not alive(pid))


def test_a_call_on_a_removed_server_fails_at_the_drain_deadline(remora, gate):
    limits = {"limits": {"drain_timeout": "200ms"}}
    call = gate.hold(remora.serve(limits | {"servers": [mock()]}).http(), "mock__wait")
    remora.reload(limits)
    assert call.result()["isError"]


def test_a_replaced_process_ends_before_its_successor_starts_and_calls_wait(remora, gate, journal):
    client = remora.serve({"servers": [mock(journal=journal)]}).http("/mcp/mock")
    old = gate.hold(client)
    remora.reload({"servers": [mock(journal=journal) | {"env": {"MODE": "new"}}]})
    new = client.start_call("inspect")
    assert "echo" in client.names()
    assert len(journal.pids()) == 1
    gate.open()
    assert text(old.result()) == "released"
    assert '"MODE": "new"' in text(new.result())
    assert not alive(journal.pids()[0])


def test_a_replaced_remote_server_serves_while_its_predecessor_drains(remora, remote_mock, gate):
    upstream = remote_mock()
    client = remora.serve({"servers": [upstream.entry()]}).http("/mcp/mock")
    old = gate.hold(client)
    remora.reload({"servers": [upstream.entry() | {"headers": {"X-Mode": "new"}}]})
    assert inspect(client)["headers"]["x-mode"] == "new"
    gate.open()
    assert text(old.result()) == "released"


def test_a_subscription_moves_to_the_successor(remora):
    client = remora.serve({"servers": [mock()]}).http("/mcp/mock")
    client.listen("mock://notes/a")
    remora.reload({"servers": [mock() | {"env": {"MODE": "new"}}]})

    def updates():
        client.ask("announce", method="resources/updated", params={"uri": "mock://notes/a"})
        return client.notes("resources/updated")

    assert eventually(updates)
    assert client.notes("tools/list_changed") == []


def test_a_client_is_told_when_and_only_when_its_own_list_changes(remora):
    def config(ada, bob):
        return {"servers": [mock()], "users": [user("ada", allow=ada), user("bob", allow=bob)]}

    def connect(name):
        clients = [remora.connect(*way, key=key_of(name)) for way in WAYS_IN]
        clients += [remora.stdio("serve", "--user", name, revision=revision) for revision in ERAS]
        for client in clients:
            eventually(lambda client=client: client.names() == ["mock__echo"])
            client.listen()
        return clients

    def hear(clients, kind):
        for client in clients:
            eventually(lambda client=client: client.notes(f"{kind}/list_changed"))

    remora.serve(config(["mock/echo"], ["mock/echo"])).wait_for("mock")
    adas, bobs = connect("ada"), connect("bob")
    remora.write(config(["mock/echo", "mock/count"], ["mock/ech*"]))
    hear(adas, "tools")
    assert all(client.names() == ["mock__echo", "mock__count"] for client in adas)
    remora.write(config(["mock/echo", "mock/count"], ["mock/echo", "mock/prompt:*"]))
    hear(bobs, "prompts")
    for clients, kind in [(adas, "tools"), (bobs, "prompts")]:
        for client in clients:
            heard = [
                note["method"] for note in client.received if "changed" in note.get("method", "")
            ]
            assert heard == [f"notifications/{kind}/list_changed"]


def test_a_server_that_is_removed_during_its_handshake_keeps_no_session(remora, remote_mock):
    upstream, arrived, removed = remote_mock(), threading.Event(), threading.Event()

    def hold_the_greeting(message):
        if message.get("method") == "initialize":
            arrived.set()
            removed.wait(PATIENCE)

    upstream.intercept = hold_the_greeting
    remora.serve({"servers": [upstream.entry("remote")]})
    assert arrived.wait(PATIENCE)
    remora.reload({"servers": []})
    removed.set()
    eventually(lambda: upstream.seen.events("delete"))
    eventually(lambda: not upstream.sessions)


def test_no_call_fails_and_nothing_leaks_over_many_reloads(remora, remote_mock):
    upstream = remote_mock()

    def config(number):
        changing = {"headers": {"X-Round": str(number)}}
        return {
            "tools": [upstream.tool("declared", **changing)],
            "servers": [
                mock("steady"),
                mock("local") | {"env": {"ROUND": str(number // 8)}},
                upstream.entry("remote") | changing,
            ],
        }

    remora.serve(config(0))
    failures, finished = [], threading.Event()

    def load(client, tool):
        while not finished.is_set():
            reply = client.start_call(tool).wait().reply
            if "error" in reply or reply["result"].get("isError"):
                failures.append((tool, reply))
            finished.wait(0.005)

    tools = ["declared", "steady__echo", "local__echo", "remote__echo"]
    client = remora.http()
    for tool in tools:
        client.ask(tool)
    files = remora.daemon.open_files()
    loads = [
        threading.Thread(target=load, args=[remora.http("/mcp", ERAS[number % 2]), tool])
        for number, tool in enumerate(tools)
    ]
    for thread in loads:
        thread.start()
    try:
        for number in range(1, 25):
            remora.reload(config(number))
    finally:
        finished.set()
        for thread in loads:
            thread.join()
    assert failures == []
    eventually(lambda: remora.daemon.open_files() <= files + 4)
    eventually(lambda: len(upstream.sessions) <= 1)
