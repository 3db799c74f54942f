"""A check that has not looked at everything does not succeed."""

import pytest

from harness import fetch
from harness.observing import OPS
from harness.peers import mock
from harness.users import key_of, user

USERS = [user(name, allow=["*"], secrets={name: "theirs"}) for name in ("ann", "bob")]


def personal(name):
    return mock(name, tools=["echo"]) | {"env": {"TOKEN": f"${{user:{name}}}"}}


def failed_check(remora, *flags):
    report = remora.run("lock", "--check", *flags, expect=1).stdout
    assert "1 server could not be asked" in report and "up to date" not in report
    return report


def test_a_server_that_needs_a_user_is_checked_only_with_one(remora):
    remora.write({"servers": [personal("ann"), personal("bob"), mock()], "users": USERS})
    remora.run("lock", "--user", "ann")
    assert "bob: skipped" in remora.run("lock", "--check", "--user", "ann").stdout
    remora.run("lock", "bob", expect=1)
    remora.run("lock", "--user", "bob")

    assert "--user" in failed_check(remora, "--user", "bob")
    assert "up to date" not in remora.run("lock").stdout
    assert (
        "is up to date." in remora.run("lock", "--check", "--user", "ann", "--user", "bob").stdout
    )
    assert "that were named" in remora.run("lock", "--check", "mock").stdout


def test_a_disabled_server_fails_the_check_only_while_it_is_locked(remora):
    remora.write({"servers": [mock() | {"enabled": False}]})
    remora.run("lock")
    remora.run("lock", "--check")
    remora.write({"servers": [mock()]})
    remora.run("lock")
    remora.write({"servers": [mock() | {"enabled": False}]})
    assert "enable it" in failed_check(remora)


def test_a_stopped_server_fails_the_check(remora):
    remora.write({"servers": [mock()], "users": [OPS | {"allow": ["*"]}]})
    remora.run("lock")
    assert (
        fetch(
            f"{remora.serve().url}/api/servers/mock/stop", method="POST", key=key_of("ops")
        ).status
        < 300
    )
    assert "start it again" in failed_check(remora)


@pytest.mark.parametrize(
    "command", ["test", "can-i ann mock/echo", "validate --hash", "plan --from ."]
)
def test_an_include_that_is_not_read_gives_no_answer(remora, command):
    remora.write({"tests": [{"user": "ann", "call": "mock/echo", "expect": "allow"}]}, "more.yaml")
    remora.write({"include": ["${MORE}"], "servers": [mock()], "users": USERS})
    done = remora.run(*command.split(), expect=1)
    assert "variable that is not set" in done.stderr and done.stdout == ""
    remora.run(*command.split(), env={"MORE": "more.yaml"})
