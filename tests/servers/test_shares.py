"""Each user has a share of a server's instances, and each session its own lists."""

import pytest

from harness import LEGACY, MODERN, alive, eventually, text
from harness.peers import inspect, mock
from harness.users import key_of, user

USERS = [user("ann"), user("bob"), user("cy")]
NOTE = "mock://notes/a"


def serve(remora, limit, isolation="session", **options):
    servers = [mock(**options) | {"isolation": isolation}]
    config = {"limits": {"instances_per_server": limit}, "servers": servers, "users": USERS}
    remora.serve(config).wait_for("mock")


def session(remora, name, revision=LEGACY[-1]):
    return remora.http("/mcp/mock", revision, key=name and key_of(name))


def subscribe(client):
    return client.start("resources/subscribe", {"uri": NOTE}).wait().reply


@pytest.mark.parametrize("limit", [1, 2, 4])
def test_a_lone_user_may_subscribe_on_every_instance_and_another_still_gets_in(
    remora, journal, limit
):
    serve(remora, limit, journal=journal)
    for _ in range(limit):
        assert "result" in subscribe(session(remora, "ann"))
    assert "instances_per_server" in subscribe(session(remora, "ann"))["error"]["message"]
    assert session(remora, "bob").ask("echo", text="hi") == "hi"
    eventually(lambda: sum(map(alive, journal.pids())) == limit)


@pytest.mark.parametrize("limit", [1, 3])
def test_another_gets_in_past_long_calls_which_still_finish(remora, gate, journal, limit):
    serve(remora, limit, journal=journal)
    held = [gate.hold(session(remora, "ann")) for _ in range(limit)]
    assert session(remora, "bob").ask("echo", text="hi") == "hi"
    gate.open()
    assert [text(call.result()) for call in held] == ["released"] * limit
    eventually(lambda: sum(map(alive, journal.pids())) == limit)


def test_a_listen_that_has_lost_its_instance_goes_on_when_there_is_room(remora, journal):
    serve(remora, 1, journal=journal)
    ann, bob = session(remora, "ann", MODERN), session(remora, "bob")
    ann.listen(NOTE)
    assert inspect(bob)["pid"] == inspect(bob)["pid"]
    assert len(journal.events("resources/subscribe")) == 1
    bob.end_session()
    eventually(lambda: len(journal.events("resources/subscribe")) == 2)
    ann.ask("announce", method="resources/updated", params={"uri": NOTE})
    eventually(lambda: ann.notes("resources/updated"))


@pytest.mark.parametrize("use", [inspect, subscribe])
def test_one_users_many_sessions_leave_anothers_idle_instance_alone(remora, use):
    serve(remora, 3)
    bob = session(remora, "bob")
    pid = inspect(bob)["pid"]
    for _ in range(5):
        use(session(remora, "ann"))
    inspect(session(remora, "cy"))
    assert inspect(bob)["pid"] == pid


def test_callers_processes_leave_descriptors_for_the_files_and_for_other_users(remora, gate):
    remora.rlimits = {"nofile": 128}
    serve(remora, 64)
    for _ in range(4):
        assert "result" in subscribe(session(remora, "ann"))
    calls = []
    while not (calls and calls[-1].done.is_set()):
        arrivals = gate.arrivals()
        calls.append(session(remora, "ann").start_call("wait", {"gate": str(gate)}))
        eventually(lambda before=arrivals: gate.arrivals() > before or calls[-1].done.is_set())
    assert "ulimit -n" in text(calls[-1].result())
    assert "isolation" not in text(calls[-1].result())
    assert session(remora, "bob").ask("echo", text="hi") == "hi"
    remora.reload(remora.config.read_text() + "log: {level: warn}\n")


def test_idle_processes_of_any_server_make_room_when_descriptors_run_out(remora):
    servers = [mock(f"mock{number}") for number in range(4)]
    remora.serve({"servers": servers, "users": USERS}, rlimits={"nofile": 128})
    for name in ("ann", "bob", "cy"):
        client = remora.http(key=key_of(name))
        for server in servers:
            assert client.ask(f"{server['name']}__echo", text="hi") == "hi"


def test_one_users_http_sessions_leave_a_stream_for_anothers(remora, remote_mock):
    servers = [remote_mock().entry() | {"isolation": "session"}]
    limits = {"instances_per_server": 4}
    remora.serve({"servers": servers, "users": USERS, "limits": limits}, rlimits={"nofile": 128})
    for _ in range(20):
        session(remora, "ann").ask("echo")
    bob = session(remora, "bob")
    bob.listen(NOTE)
    bob.ask("announce", method="resources/updated", params={"uri": NOTE})
    eventually(lambda: bob.notes("resources/updated"))


@pytest.mark.parametrize("name", ["ann", None])
def test_each_session_has_what_its_own_instance_lists(remora, name):
    servers = [mock(tools=["announce", "old"]) | {"isolation": "session"}]
    remora.serve({"servers": servers, "users": USERS if name else []}).wait_for("mock")
    first, second, third = (session(remora, name) for _ in range(3))
    third.listen()
    first.ask("announce", method="tools/list_changed", tools=["announce", "one"])
    second.ask("announce", method="tools/list_changed", tools=["announce", "two"])
    assert [sorted(client.names()) for client in (first, second, third)] == [
        ["announce", "one"],
        ["announce", "two"],
        ["announce", "old"],
    ]
    assert inspect(first, "one")["name"] == "one"
    assert first.start_call("two").error().code == first.start_call("old").error().code == -32602

    pid = inspect(second, "two")["pid"]
    second.end_session()
    eventually(lambda: not alive(pid))
    third.ask("announce", method="prompts/list_changed", prompts=["bye"])
    eventually(lambda: third.notes("prompts/list_changed"))
    assert not third.notes("tools/list_changed")
    assert sorted(first.names()) == ["announce", "one"]
