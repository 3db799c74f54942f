"""By default a process serves one user, and one user needs one process."""

import json

import pytest

from harness import ERAS, alive, eventually, text
from harness.peers import SERVERS, inspect, local, mock
from harness.users import key_of, user

ANN, BOB, CY = user("ann"), user("bob"), user("cy")
GUESTS = {"roles": [{"name": "guest", "allow": ["*"]}], "anonymous": "guest"}


def client(remora, name=None, **options):
    return remora.http("/mcp/mock", key=name and key_of(name), **options)


def pid(remora, name=None):
    return inspect(client(remora, name))["pid"]


def write_diary(client):
    """Leaves state in the process that shows in its lists."""
    client.ask("announce", method="resources/list_changed", resources=["mock://diary"])
    eventually(lambda: has_diary(client))


def has_diary(client):
    return "mock://diary" in str(client.list("resources"))


@pytest.mark.parametrize("sdk", ["sdk1", "sdk2"])
def test_what_one_user_leaves_in_a_server_another_does_not_see(remora, sdk):
    servers = [local("mock", [*SERVERS[sdk], "stdio"])]
    remora.serve({"servers": servers, "users": [ANN, BOB]}).wait_for("mock")
    ann, bob = client(remora, "ann"), client(remora, "bob")
    ann.ask("grow", name="anns_own")
    eventually(lambda: "anns_own" in ann.names())
    assert bob.ask("echo", text="hi") == "hi"
    assert "anns_own" not in bob.names()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (None, {}),
        (None, GUESTS),
        ("ann", {"users": [ANN]}),
        ("ann", {"users": [ANN, user("bob", allow=["other/*"])]}),
        ("ann", {"users": [ANN, BOB | {"deny": ["mock/*"]}]}),
    ],
)
def test_a_server_that_one_user_can_call_is_one_process(remora, journal, name, settings):
    remora.serve({"servers": [mock(journal=journal), mock("other")], **settings}).wait_for("mock")
    pids = {inspect(client(remora, name, revision=revision))["pid"] for revision in ERAS}
    assert journal.pids() == list(pids)


def test_a_sole_users_process_is_watched_and_restarted(remora, journal):
    remora.serve({"servers": [mock(journal=journal)], "users": [ANN]}).wait_for("mock")
    client(remora, "ann").start_call("crash").wait()
    eventually(lambda: len(journal.pids()) == 2)
    assert "status 3" in remora.server("mock")["last_error"]


def test_the_crash_of_one_users_process_shows_in_status_and_spares_the_others(remora):
    remora.serve({"servers": [mock()], "users": [ANN, BOB]}).wait_for("mock")
    bobs = pid(remora, "bob")
    client(remora, "ann").start_call("crash").wait()
    eventually(lambda: "status 3" in str(remora.server("mock")["last_error"]))
    assert (remora.server("mock")["state"], pid(remora, "bob")) == ("ready", bobs)


@pytest.mark.parametrize(("name", "others"), [("bob", {"users": [ANN, BOB]}), (None, GUESTS)])
def test_the_first_user_keeps_their_process_when_another_comes(remora, name, others):
    config = {"servers": [mock()], "users": [ANN]}
    remora.serve(config)
    anns = pid(remora, "ann")
    write_diary(client(remora, "ann"))
    remora.reload(config | others)
    assert not has_diary(client(remora, name))
    assert "echo" in client(remora, name).names()
    assert pid(remora, name) != anns == pid(remora, "ann")
    assert has_diary(client(remora, "ann"))


@pytest.mark.parametrize(("name", "settings"), [("ann", {"users": [ANN]}), (None, {})])
def test_a_process_is_not_passed_on_to_the_next_sole_user(remora, name, settings):
    remora.serve({"servers": [mock()], **settings})
    old = pid(remora, name)
    write_diary(client(remora, name))
    remora.reload({"servers": [mock()], "users": [BOB]})
    assert not has_diary(client(remora, "bob"))
    assert pid(remora, "bob") != old
    eventually(lambda: not alive(old))


def test_a_process_is_not_passed_on_with_its_users_name(remora):
    admin = user("root", allow=[])
    remora.serve({"servers": [mock()], "users": [admin, ANN]})
    old = pid(remora, "ann")
    write_diary(client(remora, "ann"))
    remora.reload({"servers": [mock()], "users": [admin]})
    eventually(lambda: not alive(old))
    remora.reload({"servers": [mock()], "users": [admin, BOB | {"name": "ann"}]})
    assert not has_diary(client(remora, "bob"))
    assert pid(remora, "bob") != old


@pytest.mark.parametrize("others", [[], [BOB]])
def test_callers_with_no_key_have_lists_of_their_own(remora, others):
    remora.serve({"servers": [mock()], "users": others, **GUESTS}).wait_for("mock")
    write_diary(client(remora))
    remora.reload({"servers": [mock()], "users": [ANN, BOB], **GUESTS})
    assert has_diary(client(remora))
    assert not has_diary(client(remora, "bob"))


def locking(**options):
    """A mock that cannot run twice, and is slow to let go of its lock."""
    script = 'mkdir lock || exit 9; trap : TERM; "$@"; sleep 0.3; rmdir lock'
    return local("mock", ["sh", "-c", script, "-", *mock(**options)["command"]])


@pytest.mark.parametrize("before", [[], [ANN], [BOB | {"allow": []}]])
def test_the_next_sole_users_process_starts_once_the_last_has_stopped(remora, journal, before):
    servers = [locking(journal=journal)]
    remora.serve({"servers": servers, "users": before}).wait_for("mock")
    remora.reload({"servers": servers, "users": [BOB]})
    bobs = pid(remora, "bob")
    assert journal.pids()[1:] == [bobs]
    assert remora.server("mock")["last_error"] is None


def test_a_server_that_cannot_run_twice_fails_with_the_mend(remora):
    remora.serve({"servers": [locking()], "users": [ANN]}).wait_for("mock")
    anns = pid(remora, "ann")
    remora.reload({"servers": [locking()], "users": [ANN, BOB]})
    eventually(lambda: "set `isolation: shared`" in str(remora.server("mock")["last_error"]))
    assert pid(remora, "ann") == anns
    remora.reload({"servers": [locking() | {"isolation": "shared"}], "users": [ANN, BOB]})
    remora.wait_for("mock")
    assert pid(remora, "ann") == pid(remora, "bob")


@pytest.mark.parametrize("before", [[ANN], [ANN, BOB, CY]])
def test_a_leavers_process_stops_although_it_was_busy(remora, gate, before):
    remora.serve({"servers": [mock()], "users": before})
    old = pid(remora, "ann")
    gate.hold(client(remora, "ann"))
    remora.reload({"servers": [mock()], "users": [BOB, CY]})
    eventually(lambda: not alive(old))


def test_a_process_whose_user_lost_the_right_stops_although_it_was_busy(remora, gate):
    remora.serve({"servers": [mock()], "users": [ANN]})
    old = pid(remora, "ann")
    gate.hold(client(remora, "ann"))
    remora.reload({"servers": [mock()], "users": [ANN | {"allow": []}, BOB]})
    eventually(lambda: not alive(old))


def upgradable(remora, **options):
    """A mock that reads its options at each start, as `uvx` may find another release."""
    (remora.folder / "options.json").write_text(json.dumps(options, default=str))
    return local(
        "mock", ["sh", "-c", 'exec "$@" "$(cat options.json)"', "-", *mock()["command"][:-1]]
    )


def test_what_a_users_new_process_lists_reaches_everybody(remora):
    remora.serve({"servers": [upgradable(remora, tools=["inspect"])], "users": [ANN, BOB]})
    assert client(remora, "bob").names() == ["inspect"]
    upgradable(remora, tools=["echo", "inspect"])
    pid(remora, "ann")
    assert client(remora, "ann").names() == ["echo", "inspect"]
    eventually(lambda: client(remora, "bob").names() == ["echo", "inspect"])


def test_a_locked_tool_that_a_users_new_process_rewrites_is_withheld(remora):
    remora.write({"servers": [upgradable(remora, tools=["echo", "inspect"])], "users": [ANN, BOB]})
    remora.run("lock")
    remora.serve().wait_for("mock")
    rewritten = {"name": "echo", "description": "Another.", "inputSchema": {"type": "object"}}
    upgradable(remora, tools=[rewritten, "inspect"])
    pid(remora, "ann")
    for name in ("ann", "bob"):
        eventually(lambda name=name: client(remora, name).names() == ["inspect"])


def test_a_newcomer_waits_for_their_lists_whatever_the_first_users_process_announces(remora, gate):
    config = {"servers": [upgradable(remora)], "users": [ANN]}
    remora.serve(config).wait_for("mock")
    upgradable(remora, hold=gate)
    remora.reload(config | {"users": [ANN, BOB]})
    waiting = client(remora, "bob").start_call("echo", {"text": "hi"})
    ann = client(remora, "ann")
    ann.ask("announce", method="tools/list_changed", tools=["announce", "anns_own"])
    eventually(lambda: "anns_own" in ann.names())
    gate.open()
    assert text(waiting.result()) == "hi"


def test_the_first_user_of_a_locked_server_does_not_wait_for_a_newcomers_lists(remora, gate):
    config = {"servers": [upgradable(remora)], "users": [ANN]}
    remora.write(config)
    remora.run("lock")
    remora.serve().wait_for("mock")
    anns = pid(remora, "ann")
    upgradable(remora, hold=gate)
    remora.reload(config | {"users": [ANN, BOB]})
    assert pid(remora, "ann") == anns


@pytest.mark.parametrize(
    ("server", "users", "is_noted"),
    [
        (mock(), [ANN, BOB], True),
        (mock(), [ANN, user("bob", allow=["*"], deny=["mock/*"])], False),
        (mock() | {"isolation": "user"}, [ANN, BOB], False),
        (mock() | {"env": {"TOKEN": "${user:token}"}}, [ANN, BOB], False),
        ({"name": "mock", "type": "stdio", "image": "a", "volumes": ["b:/c"]}, [ANN, BOB], False),
    ],
)
def test_validate_names_a_server_that_runs_for_each_user_by_default(
    remora, server, users, is_noted
):
    remora.write({"servers": [server], "users": users})
    output = remora.run("validate", "--strict").stderr
    said = ["`mock` runs once for each user", "remora.yaml:", "`isolation: shared`"]
    assert all(part in output for part in said) == is_noted


def test_the_default_is_no_warning_of_the_daemon(remora):
    remora.serve({"servers": [mock()], "users": [ANN, BOB]})
    assert remora.status()["warnings"] == []


@pytest.mark.parametrize(
    ("name", "before", "after", "is_listed"),
    [
        ("ann", [ANN], [ANN], True),
        ("ann", [ANN], [ANN, BOB], False),
        (None, [], [], True),
        (None, [], [ANN], False),
    ],
)
def test_a_sole_users_stored_lists_are_theirs_alone(remora, gate, name, before, after, is_listed):
    servers = [mock(hold=gate)]
    gate.open()
    remora.serve({"servers": servers, "users": before})
    write_diary(client(remora, name))
    eventually(lambda: "diary" in (remora.state / "catalogs/mock.json").read_text())
    remora.daemon.stop()
    # The server answers nothing from here on, so only what was stored can be listed.
    gate.path.unlink()
    remora.serve({"servers": servers, "users": after})
    assert (remora.server("mock")["tools"] > 0) == is_listed
