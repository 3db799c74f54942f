"""By default a process serves one user, and one user needs one process."""

import pytest

from harness import ERAS, alive, eventually
from harness.peers import SERVERS, inspect, local, mock
from harness.users import key_of, user

ANN, BOB = user("ann", allow=["*"]), user("bob", allow=["*"])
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


@pytest.mark.parametrize(("users", "is_listed"), [([ANN], True), ([ANN, BOB], False)])
def test_a_sole_users_stored_lists_are_theirs_alone(remora, gate, users, is_listed):
    servers = [mock(hold=gate)]
    gate.open()
    remora.serve({"servers": servers, "users": [ANN]})
    write_diary(client(remora, "ann"))
    eventually(lambda: "diary" in (remora.state / "catalogs/mock.json").read_text())
    remora.daemon.stop()
    # The server answers nothing from here on, so only what was stored can be listed.
    gate.path.unlink()
    remora.serve({"servers": servers, "users": users})
    assert (remora.server("mock")["tools"] > 0) == is_listed
