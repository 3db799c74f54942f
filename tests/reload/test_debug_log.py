"""The debug log lets an operator follow a reload and a call, and gives away nothing."""

import signal

import pytest

from harness import eventually
from harness.peers import RemoteMock, inspect, mock
from harness.users import key_of, user

OLD_TOKEN = "old-token-5f1c9a7e"
NEW_TOKEN = "new-token-83b2d604"
BACKEND_TOKEN = "backend-token-c47e1b90"
ARGUMENT = "argument-9d3a6f28"

# Each entry is one line of the log: its message, and then some of its fields.
RELOAD = [
    ("reading the files", "trigger="),
    ("loaded the files", "remora.yaml", "token.txt"),
    ("keeping a server", "server=kept"),
    ("starting a server", "server=added"),
    ("replacing a server", "server=changed", "its launch settings changed"),
    ("stopping a server", "server=removed", "it was removed"),
    ("stopping a server", "server=changed", "its replacement can take over"),
    ("routing a server's calls to its replacement", "server=changed"),
    ("compiled a table", "generation=2"),
    ("swapped the table", "generation=2"),
]
DRAIN = [
    ("stopping a server", "server=removed"),
    ("a server has drained and stopped", "server=removed"),
]
CALLS = [
    ("call resolved", "user=ann", "name=changed__inspect", "generation=2"),
    ("calling the server", "user=ann", "server=changed"),
    ("request", "name=changed__inspect", "status=ok"),
    ("call resolved", "user=ann", "name=declared"),
    ("calling the backend", "user=ann", "name=declared"),
    ("request", "name=declared", "status=ok"),
]
FAULT = [
    ("reading the files", "trigger="),
    ("the files have faults", "remora.yaml", "faults=1"),
]
UNCHANGED = [("a reload was requested, but the files have not changed",)]


@pytest.fixture(scope="module")
def backend():
    with RemoteMock() as backend:
        yield backend


def reload_and_call(remora, backend, settings):
    """Keeps, adds, changes and removes a server in one reload, and then makes two calls."""
    auth = {"type": "bearer", "token": "${BACKEND_TOKEN}"}
    common = settings | {
        "roles": [{"name": "everything", "allow": ["*"]}],
        "users": [user("ann", roles=["everything"])],
        "tools": [backend.tool("declared", auth=auth)],
    }
    old = mock("changed") | {"env": {"API_TOKEN": OLD_TOKEN}}
    new = mock("changed") | {"env": {"API_TOKEN": "${file:token.txt}"}}
    remora.write(NEW_TOKEN, "token.txt")
    servers = [mock("kept"), old, mock("removed")]
    remora.serve(common | {"servers": servers}, env={"BACKEND_TOKEN": BACKEND_TOKEN})
    remora.reload(common | {"servers": [mock("kept"), new, mock("added")]})

    client = remora.http(key=key_of("ann"))
    # The server's answer holds the secret and the argument, so the log may not hold results either.
    seen = inspect(client, "changed__inspect", note=ARGUMENT)
    assert seen["env"]["API_TOKEN"] == "[hidden by Remora]"
    assert seen["arguments"] == {"note": ARGUMENT}
    client.ask("declared", note=ARGUMENT)


def save_a_fault(remora):
    remora.write(remora.config.read_text() + "unknown_key: 1\n")
    eventually(lambda: "nothing was changed" in remora.log)


def assert_logged_in_order(remora, steps, after="generation 1 is live"):
    def logged():
        lines = iter(remora.log.partition(after)[2].splitlines())
        for message, *fields in steps:
            parts = [f"DEBUG {message}", *fields]
            assert any(all(part in line for part in parts) for line in lines), parts
        return True

    eventually(logged)


def test_a_reload_and_a_call_can_be_followed(remora, backend):
    reload_and_call(remora, backend, {"log": {"level": "debug"}})
    assert_logged_in_order(remora, RELOAD + CALLS)
    assert_logged_in_order(remora, DRAIN)
    assert remora.log.index("swapped the table generation=2") < remora.log.index("2 is live")


def test_files_that_are_unchanged_or_faulty_can_be_followed(remora):
    remora.serve({"log": {"level": "debug"}, "servers": []})
    remora.daemon.send_signal(signal.SIGHUP)
    assert_logged_in_order(remora, UNCHANGED)
    save_a_fault(remora)
    assert_logged_in_order(remora, UNCHANGED + FAULT)
    assert "generation=2" not in remora.log


def test_the_debug_log_holds_no_secret_and_no_argument(remora, backend):
    reload_and_call(remora, backend, {"log": {"level": "debug"}})
    save_a_fault(remora)
    remora.daemon.stop()
    assert_logged_in_order(remora, RELOAD + CALLS + FAULT)
    for private in (OLD_TOKEN, NEW_TOKEN, BACKEND_TOKEN, key_of("ann"), ARGUMENT):
        assert private not in remora.log


def test_the_default_level_has_none_of_these_lines(remora, backend):
    reload_and_call(remora, backend, {})
    remora.daemon.send_signal(signal.SIGHUP)
    save_a_fault(remora)
    remora.daemon.stop()
    assert "generation 2 is live" in remora.log
    messages = tuple(message for message, *_ in RELOAD + DRAIN + CALLS + FAULT + UNCHANGED)
    for line in remora.log.splitlines():
        _time, level, text = line.split(maxsplit=2)
        assert level != "DEBUG" and not text.startswith(messages), line
