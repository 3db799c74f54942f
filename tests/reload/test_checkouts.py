"""A server whose folder goes with an old checkout restarts in the new one."""

import os
import shutil

from harness import alive, eventually
from harness.client import text
from harness.peers import inspect, mock
from harness.users import key_of, user


def check_out(remora, commit, config):
    remora.write(config, f"{commit}/remora.yaml")
    (remora.folder / "next").symlink_to(commit)
    (remora.folder / "next").replace(remora.folder / "current")
    remora.config = remora.folder / "current/remora.yaml"


def pid_of(client, server="mock"):
    return inspect(client, f"{server}__inspect")["pid"]


def folder_of(client, server="mock"):
    return os.path.basename(os.readlink(f"/proc/{pid_of(client, server)}/cwd"))


def test_a_commit_that_changes_no_file_restarts_what_ran_in_the_deleted_folder(remora, gate):
    config = {"servers": [mock(), mock("outside") | {"working_dir": str(remora.folder)}]}
    check_out(remora, "first", config)
    client = remora.serve().http()
    inside, outside = pid_of(client), pid_of(client, "outside")
    call = gate.hold(client, "mock__wait")

    check_out(remora, "second", config)
    shutil.rmtree(remora.folder / "first")
    eventually(lambda: "restarting mock, because its folder" in remora.log)
    gate.open()
    assert text(call.result()) == "released"
    eventually(lambda: not alive(inside))
    assert folder_of(client) == "second" and pid_of(client, "outside") == outside
    assert remora.log.count("because its folder") == 1


def test_only_a_folder_that_is_gone_and_has_a_successor_restarts_its_server(remora):
    (remora.folder / "work").mkdir()
    config = {"servers": [mock(), mock("own") | {"working_dir": str(remora.folder / "work")}]}
    check_out(remora, "first", config)
    client = remora.serve().http()
    pids = pid_of(client), pid_of(client, "own")

    (remora.folder / "work").rename(remora.folder / "old")
    with remora.reloading():
        check_out(remora, "second", config | {"roles": [{"name": "new"}]})
    remora.reload(config, "second/remora.yaml")
    assert (pid_of(client), pid_of(client, "own")) == pids

    (remora.folder / "work").mkdir()
    eventually(lambda: pid_of(client, "own") != pids[1])
    assert folder_of(client, "own") == "work" and pid_of(client) == pids[0]


def test_an_instance_that_started_in_a_later_checkout_follows_that_one(remora):
    config = {"servers": [mock()], "users": [user("ann"), user("bob")]}
    check_out(remora, "first", config)
    remora.serve()
    eventually(lambda: remora.server("mock")["tools"])
    check_out(remora, "second", config)
    ann = remora.http(key=key_of("ann"))
    assert folder_of(ann) == "second"
    pid = pid_of(ann)

    check_out(remora, "third", config)
    shutil.rmtree(remora.folder / "second")
    eventually(lambda: not alive(pid))
    assert folder_of(ann) == "third"
