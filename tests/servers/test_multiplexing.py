"""Many callers on one server: nothing reaches the wrong one, and `isolation` sets them apart."""

import json

import pytest

from harness import ERAS, LEGACY, MODERN, WAYS_IN, alive, eventually, text
from harness.peers import Journal, RemoteMock, inspect, mock
from harness.users import key_of, user
from harness.web import Exchange

NOTE_A, NOTE_B = "mock://notes/a", "mock://notes/b"
USERS = [user("ada"), user("bob"), user("cy")]
SHARED = {"isolation": "shared"}


@pytest.fixture(scope="module")
def served(module_remora):
    journals = {f"{era}-stdio": Journal(module_remora.folder / era) for era in ("legacy", "modern")}
    with RemoteMock() as legacy, RemoteMock(revision=MODERN) as modern:
        servers = [
            mock("legacy-stdio", journal=journals["legacy-stdio"]) | SHARED,
            mock("modern-stdio", journal=journals["modern-stdio"], revision=MODERN) | SHARED,
            mock("default-stdio"),
            legacy.entry("legacy-http") | SHARED,
            modern.entry("modern-http"),
            legacy.entry("default-http"),
            legacy.entry("session-http") | {"isolation": "session"},
            mock("per-user") | {"isolation": "user"},
            mock("per-session") | {"isolation": "session"},
        ]
        module_remora.journals = journals | {"legacy-http": legacy.seen, "modern-http": modern.seen}
        yield module_remora.serve({"servers": servers, "users": USERS})


@pytest.fixture(params=["legacy-stdio", "modern-stdio", "legacy-http", "modern-http"])
def upstream(request):
    return request.param


@pytest.fixture
def seen(gateway, upstream):
    """What the server receives from now on."""
    gateway.wait_for(upstream)
    return gateway.journals[upstream].from_now()


@pytest.fixture
def connect(gateway):
    def connect(server, name="ada", way=WAYS_IN[1]):
        return gateway.connect(*way, server, key=key_of(name))

    return connect


def test_callers_who_use_the_same_id_and_token_each_get_their_own(connect, upstream, seen, gate):
    clients = {
        f"{name} {way}": connect(upstream, name, way) for name in ("ada", "bob") for way in WAYS_IN
    }
    calls = {who: gate.hold(client, progress=7, id=7, text=who) for who, client in clients.items()}
    assert connect(upstream, "cy").ask("echo", text="not blocked") == "not blocked"
    gate.open()
    for who, call in calls.items():
        assert text(call.result()) == who
        [note] = clients[who].notes("progress")
        assert (note["progressToken"], note["message"]) == (7, who)
    if upstream != "modern-http":
        ids = [event["message"]["id"] for event in seen.events("tools/call")]
        assert len(set(ids)) == len(ids) == 7


def test_a_burst_of_calls_is_sorted_out(connect, upstream):
    client = connect(upstream, way=WAYS_IN[2])
    calls = [client.start_call("echo", {"text": f"{n},", "times": n * 50}) for n in range(40)]
    assert [text(call.result()) for call in calls] == [f"{n}," * n * 50 for n in range(40)]


def test_a_client_that_reads_nothing_holds_up_nobody(gateway, connect):
    deaf, other = connect("legacy-stdio", way=WAYS_IN[2]), connect("legacy-stdio", "bob")
    other.ask("echo")
    before = gateway.daemon.memory()
    flood = {"steps": list(range(1000)), "text": "x" * 50_000}
    params = {"name": "count", "arguments": flood, "_meta": {"progressToken": 1}}
    message = deaf.envelope("tools/call", params)
    unread = Exchange("POST", deaf.url, message, deaf.headers(message), deaf.key).response()
    for _ in range(3):
        assert other.ask("count", steps=[]) == "counted"
    assert gateway.daemon.memory() - before < 30 * 2**20
    *_, (_, last) = unread.events()
    assert text(json.loads(last)["result"]) == flood["text"]


@pytest.mark.parametrize("way", WAYS_IN, ids="-".join)
def test_a_cancellation_reaches_the_server_for_that_call_alone(connect, upstream, seen, gate, way):
    quitter, stayer = connect(upstream, "ada", way), connect(upstream, "bob", way)
    cancelled = gate.hold(quitter, progress=1, id=7)
    kept = gate.hold(stayer, progress=1, id=7)
    cancelled.cancel()
    if upstream == "modern-http":
        assert len(eventually(lambda: seen.events("disconnect"))) == 1
    else:
        [note] = eventually(lambda: seen.params("notifications/cancelled"))
        assert note["requestId"] == seen.events("tools/call")[0]["message"]["id"]
    gate.open()
    assert text(kept.result()) == "released"
    quitter.ask("echo")
    assert (cancelled.reply, quitter.notes("progress")) == (None, [])


def test_nobody_can_cancel_the_call_of_another_session(connect, gate):
    call = gate.hold(connect("legacy-stdio"), id=7)
    for name in ("ada", "bob"):
        connect("legacy-stdio", name).notify("notifications/cancelled", {"requestId": 7})
    gate.open()
    assert text(call.result()) == "released"


@pytest.mark.parametrize("upstream", ["legacy-stdio"])
def test_a_legacy_client_that_disconnects_has_not_cancelled(connect, upstream, seen, gate):
    client = connect(upstream)
    gate.hold(client).exchange.disconnect()
    # Had the disconnect cancelled, that would arrive before this cancellation does.
    gate.hold(client).cancel()
    [note] = eventually(lambda: seen.params("notifications/cancelled"))
    assert note["requestId"] == seen.events("tools/call")[1]["message"]["id"]


@pytest.mark.parametrize("upstream", ["legacy-stdio", "modern-stdio"])
def test_the_log_of_a_shared_process_reaches_no_caller(connect, upstream, gate):
    waiting, talking = connect(upstream, "ada"), connect(upstream, "bob")
    for client in (waiting, talking):
        client.set_log_level("debug")
        client.listen()
    held = gate.hold(waiting)
    talking.ask("reply", notes=[("notifications/message", {"level": "error", "data": "Bob's"})])
    gate.open()
    held.result()
    assert waiting.notes("message") == talking.notes("message") == []


def test_an_update_reaches_its_subscribers_and_outlasts_one_who_leaves(connect, upstream, seen):
    leaver, stayer = connect(upstream, "ada"), connect(upstream, "bob", WAYS_IN[2])
    other = connect(upstream, "cy", WAYS_IN[0])
    leaver.listen(NOTE_A)
    stayer.listen(NOTE_A)
    other.listen(NOTE_B)

    def heard(uri, *clients):
        before = [len(client.notes("resources/updated")) for client in clients]

        def announced():
            other.ask("announce", method="resources/updated", params={"uri": uri})
            now = [len(client.notes("resources/updated")) for client in clients]
            return all(new > old for new, old in zip(now, before, strict=True))

        return eventually(announced)

    heard(NOTE_A, leaver, stayer)
    heard(NOTE_B, other)
    leaver.request("resources/unsubscribe", {"uri": NOTE_A})
    heard(NOTE_A, stayer)
    for client, uri in [(leaver, NOTE_A), (stayer, NOTE_A), (other, NOTE_B)]:
        assert {note["uri"] for note in client.notes("resources/updated")} == {uri}


def test_the_last_subscriber_to_leave_ends_the_subscription(remora, journal):
    remora.serve({"servers": [mock(journal=journal)]})
    legacy, modern = (remora.http("/mcp/mock", revision) for revision in ERAS)
    legacy.listen(NOTE_A)
    modern.listen(NOTE_A).cancel()
    legacy.end_session()
    eventually(lambda: journal.params("resources/unsubscribe"))
    assert len(journal.params("resources/subscribe")) == 1


@pytest.mark.parametrize(
    ("server", "mark", "same_user", "other_user"),
    [
        ("legacy-stdio", "pid", True, True),
        ("default-stdio", "pid", True, False),
        ("per-user", "pid", True, False),
        ("per-session", "pid", False, False),
        ("legacy-http", "session", True, True),
        ("default-http", "session", True, False),
        ("session-http", "session", False, False),
    ],
)
def test_isolation_says_who_shares_an_instance(connect, server, mark, same_user, other_user):
    first, second, bob = connect(server), connect(server), connect(server, "bob")
    instance = inspect(first)[mark]
    assert inspect(first)[mark] == instance
    assert (inspect(second)[mark] == instance) == same_user
    assert (inspect(bob)[mark] == instance) == other_user


def test_a_client_with_no_session_counts_as_its_user(connect):
    ada, again, bob = (connect("per-session", name, WAYS_IN[2]) for name in ("ada", "ada", "bob"))
    assert inspect(ada)["pid"] == inspect(again)["pid"] != inspect(bob)["pid"]


def test_a_sessions_instance_ends_with_it(connect):
    on_http, on_sse = connect("per-session"), connect("per-session", way=WAYS_IN[0])
    pids = [inspect(client)["pid"] for client in (on_http, on_sse)]
    on_http.end_session()
    on_sse.close()
    eventually(lambda: not any(map(alive, pids)))


def test_instances_are_bounded_and_a_busy_one_is_never_taken_away(remora, gate, journal):
    servers = [mock(journal=journal) | {"isolation": "session"}]
    remora.serve({"limits": {"instances_per_server": 2}, "servers": servers})
    clients = [remora.http("/mcp/mock", LEGACY[-1]) for _ in range(3)]
    held = [gate.hold(client) for client in clients[:2]]
    refusal = clients[2].start_call("echo").wait().reply
    assert "instances_per_server" in json.dumps(refusal)
    gate.open()
    assert [text(call.result()) for call in held] == ["released"] * 2
    assert clients[2].ask("echo", text="hi") == "hi"
    # One more may run for the catalog alone.
    eventually(lambda: sum(map(alive, journal.pids())) <= 3)


def test_an_idle_instance_is_reaped(remora):
    servers = [mock() | {"isolation": "user", "idle_timeout": "200ms"}]
    client = remora.serve({"servers": servers, "users": USERS}).http("/mcp/mock", key=key_of("ada"))
    pid = inspect(client)["pid"]
    eventually(lambda: not alive(pid))
    assert inspect(client)["pid"] != pid
