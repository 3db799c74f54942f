"""A daemon that starts on files with faults serves the last ones that it applied."""

import resource

import pytest

from harness import eventually
from harness.admin_api import ROOT, api, is_accepted
from harness.peers import inspect, mock
from harness.users import key_of, user

SERVER = mock() | {"env": {"COLOUR": "${COLOUR}", "SHAPE": "${file:shape}", "SIZE": "as-written"}}
CONFIG = {"include": ["./more"], "servers": [SERVER], "users": [ROOT, user("ann")]}
SERVE = ("serve", "--listen", "127.0.0.1:0")
BAD = "serverz: []\n"


@pytest.fixture(autouse=True)
def snapshot(remora):
    remora.write({"users": [user("bob")]}, "more/team.yaml")
    remora.write("round", "shape")
    remora.serve(CONFIG, env={"COLOUR": "red"})
    return remora.state / "applied.age"


def crash(remora):
    remora.daemon.kill()
    remora.daemon.wait()


def test_it_serves_them_with_fresh_references_until_the_files_are_mended(remora, snapshot):
    live = remora.status()["config_hash"]
    crash(remora)
    assert b"as-written" not in snapshot.read_bytes()
    remora.write(BAD)
    (remora.folder / "more/team.yaml").unlink()
    remora.write({"users": [user("new")]}, "more/new.yaml")
    remora.write("square", "shape")

    status = remora.serve(env={"COLOUR": "blue"}).status()
    assert status["config_hash"] == live and "serverz" in status["config_error"]
    assert "serverz" in remora.log and not is_accepted(remora, key_of("new"))
    env = inspect(remora.http(key=key_of("bob")), "mock__inspect")["env"]
    assert (env["COLOUR"], env["SHAPE"]) == ("blue", "square")

    remora.reload(CONFIG)
    assert is_accepted(remora, key_of("new")) and not is_accepted(remora, key_of("bob"))


def test_undoing_the_bad_commit_clears_the_fault(remora):
    remora.config.unlink()
    remora.restart()
    assert "does not exist" in remora.status()["config_error"]
    remora.write(CONFIG)
    eventually(lambda: not remora.status()["config_error"])


def test_a_secret_that_comes_late_is_picked_up(remora):
    remora.write(BAD)
    (remora.folder / "shape").unlink()
    remora.restart()
    remora.wait_for("mock", "disabled")
    remora.write("square", "shape")
    eventually(lambda: remora.server("mock")["tools"])
    assert remora.status()["config_error"]


def test_what_was_revoked_later_stays_revoked(remora):
    api(remora, "POST", "users", user("cy"), expect=201)
    remora.reload(CONFIG | {"users": [ROOT]})
    remora.write(BAD)
    api(remora, "DELETE", "users/cy/keys/cy", expect=204)
    api(remora, "POST", "servers/mock/stop", {})
    crash(remora)
    remora.serve()
    accepted = [name for name in ("ann", "bob", "cy") if is_accepted(remora, key_of(name))]
    assert accepted == ["bob"] and remora.server("mock")["state"] == "stopped"


def test_a_copy_that_cannot_be_replaced_is_removed_and_written_when_there_is_room(remora, snapshot):
    def limit_files(size):
        resource.prlimit(remora.daemon.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_files(0)
    remora.reload(CONFIG | {"users": [ROOT]})
    eventually(lambda: "cannot keep a copy" in str(remora.status()["warnings"]))
    assert not snapshot.exists()
    limit_files(resource.RLIM_INFINITY)
    eventually(lambda: "cannot keep a copy" not in str(remora.status()["warnings"]))
    assert remora.log.count("cannot keep a copy") == 1
    remora.write(BAD)
    remora.restart()
    assert is_accepted(remora, key_of("bob")) and not is_accepted(remora, key_of("ann"))


def test_it_is_written_only_when_the_files_change(remora, snapshot):
    before = snapshot.read_bytes()
    api(remora, "POST", "users", user("cy"), expect=201)
    remora.write("square", "shape")
    remora.restart()
    assert snapshot.read_bytes() == before


def test_no_command_and_no_other_path_uses_it(remora):
    remora.daemon.stop()
    remora.write(BAD)
    for command in [("validate",), ("tools",), ("serve", "--transport", "stdio")]:
        assert "serverz" in remora.run(*command, expect=1).stderr
    remora.config = remora.write(BAD, "other.yaml")
    assert "serverz" in remora.run(*SERVE, expect=1).stderr


def test_with_a_damaged_copy_the_daemon_exits_with_the_fault(remora, snapshot):
    remora.daemon.stop()
    remora.write(BAD)
    snapshot.write_bytes(snapshot.read_bytes()[:-1])
    assert "serverz" in remora.run(*SERVE, expect=1).stderr
