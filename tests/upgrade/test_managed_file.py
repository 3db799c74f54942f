"""When a `managed.yaml` of version 1 is rewritten, and by whom."""

import resource

import pytest
import yaml

from harness import Service, eventually, fetch
from harness.observing import OPS
from harness.peers import mock
from harness.users import key, key_of

CONFIG = {"servers": [mock(tools=["echo"])], "users": [OPS]}
VERSION_1 = {"version": 1, "users": [{"name": "bob"}], "keys": [{"user": "bob", **key("bob")}]}
ROLES = {"roles": [{"name": "staff"}]}


@pytest.fixture(autouse=True)
def version_1(remora):
    remora.write(VERSION_1, "state/managed.yaml")


def managed(remora):
    return yaml.safe_load((remora.state / "managed.yaml").read_text())


def tools_of_bob(remora):
    return remora.http(key=key_of("bob")).names()


def test_commands_and_stdio_see_the_rule_and_write_nothing(remora):
    remora.write(CONFIG)
    assert "allow *, in user bob, managed.yaml:" in remora.run("can-i", "bob", "mock/echo").stdout
    assert "mock__echo" in remora.run("tools", "--user", "bob").stdout
    assert remora.stdio("serve", "--transport", "stdio", "--user", "bob").names() == ["mock__echo"]
    assert managed(remora) == VERSION_1


@pytest.mark.parametrize("read_only", [False, True])
def test_a_daemon_writes_the_rule_down_so_that_a_first_role_changes_nothing(remora, read_only):
    config = CONFIG | {"admin": {"read_only": read_only}}
    remora.serve(config)
    assert managed(remora)["version"] == 2
    assert managed(remora)["users"] == [{"name": "bob", "allow": ["*"]}]
    assert remora.run("plan").stdout == "No changes.\n"
    remora.reload(config | ROLES)
    remora.restart()
    assert tools_of_bob(remora) == ["mock__echo"]


def test_it_happens_once(remora):
    remora.serve(CONFIG)
    emptied = fetch(remora.url + "/api/users/bob", {}, method="PUT", key=key_of("ops"))
    assert emptied.status == 200, emptied.text
    assert tools_of_bob(remora) == []
    remora.restart()
    assert tools_of_bob(remora) == []


def test_a_broken_include_decides_nothing_and_nor_does_deleting_its_role_later(remora):
    remora.write(CONFIG | {"include": ["./roles.yaml"]})
    remora.write("roles: [", "roles.yaml")
    remora.run("serve", "--listen", "127.0.0.1:0", expect=1)
    assert managed(remora) == VERSION_1

    remora.write(ROLES, "roles.yaml")
    remora.serve().reload({"roles": []}, "roles.yaml")
    assert tools_of_bob(remora) == []
    remora.restart()
    assert tools_of_bob(remora) == []


@pytest.mark.parametrize(("first", "then", "tools"), [({}, ROLES, ["mock__echo"]), (ROLES, {}, [])])
def test_on_a_full_disk_the_decision_holds_and_is_written_later(remora, first, then, tools):
    def limit_files(pid, size):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    remora.write(CONFIG | first)
    command = remora.command("serve", "--listen", "127.0.0.1:0")
    remora.daemon = Service(command, remora.env, preexec_fn=lambda: limit_files(0, 0))
    remora.url = remora.daemon.url
    assert "cannot bring managed.yaml up to date" in remora.log
    assert tools_of_bob(remora) == tools
    remora.reload(CONFIG | then)
    assert tools_of_bob(remora) == tools and managed(remora) == VERSION_1

    limit_files(remora.daemon.pid, resource.RLIM_INFINITY)
    remora.reload(CONFIG | then | {"log": {"arguments": True}})
    eventually(lambda: managed(remora)["version"] == 2)
    remora.restart()
    assert tools_of_bob(remora) == tools
