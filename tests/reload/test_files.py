"""Save a file and the gateway follows: what is seen, what is touched, and what a fault does."""

import json
import os
import re
import signal
import ssl
import time
import uuid

import pytest
import trustme

from harness import alive, eventually
from harness.peers import RemoteMock, inspect, mock

# At this level the gateway logs why it reads the files.
DEBUG_LOG = {"log": {"level": "debug"}}
MAX_ATTEMPTS = 10


@pytest.fixture(scope="module")
def backend():
    with RemoteMock() as backend:
        yield backend


@pytest.fixture
def tools(backend):
    """A file that declares tools of these names."""
    return lambda *names: {"tools": [backend.tool(name) for name in names]}


@pytest.fixture
def file_with(tools):
    """The text of a top file that declares one tool, and turns the debug log on."""
    return lambda name: json.dumps(DEBUG_LOG | tools(name))


def new_name():
    """A tool name that has not been used. All have the same length."""
    return f"tool_{uuid.uuid4().hex}"


def lists(client, *names):
    def listed():
        assert client.names() == list(names)
        return True

    eventually(listed)


def relink(link, target):
    draft = link.with_name(".link")
    draft.symlink_to(target)
    draft.replace(link)


def assert_read_on(trigger, remora, declare):
    """Shows that `trigger` makes the gateway read a change, which then goes live.

    `declare(name)` changes the files to declare just that tool. The poll sees every change, so a
    reload alone proves nothing: the gateway must log `trigger` as its reason. The poll may also
    come first by chance, and then another change is made.
    """
    client = remora.http()

    def reason_for_a_new_change():
        name = new_name()
        declare(name)
        lists(client, name)
        live = f"generation {remora.status()['generation']} is live"
        eventually(lambda: live in remora.log)
        return re.findall(r'reading the files.* trigger="?(\w+)', remora.log.partition(live)[0])[-1]

    reasons = [reason_for_a_new_change()]
    while trigger not in reasons:
        assert len(reasons) < MAX_ATTEMPTS, f"no change was read on {trigger}: {reasons}"
        reasons.append(reason_for_a_new_change())


def save_by_renaming(path, content):
    draft = path.with_name(".draft")
    draft.write_text(content)
    draft.replace(path)


def save_in_place(path, content):
    path.write_text(content)


def save_as_vim_does(path, content):
    path.rename(f"{path}~")
    path.write_text(content)


@pytest.fixture
def save_with_no_event(remora, tmp_path):
    """Overwrites the top file with text of the same size, and keeps its time."""

    def save(content):
        # A write through a hard link elsewhere is not reported to the folder, as with NFS.
        elsewhere = tmp_path / "link.yaml"
        if not elsewhere.exists():
            elsewhere.hardlink_to(remora.config)
        before = elsewhere.stat()
        assert len(content) == before.st_size
        with elsewhere.open("r+") as file:
            file.write(content)
        os.utime(elsewhere, ns=(before.st_atime_ns, before.st_mtime_ns))

    return save


@pytest.mark.parametrize("save", [save_by_renaming, save_in_place, save_as_vim_does])
def test_the_watcher_sees_every_way_of_saving(remora, file_with, save):
    remora.serve(file_with("first"))
    assert_read_on("watcher", remora, lambda name: save(remora.config, file_with(name)))


def test_the_poll_sees_a_change_that_raises_no_event_and_keeps_size_and_time(
    remora, file_with, save_with_no_event
):
    remora.serve(file_with(new_name()))
    assert_read_on("poll", remora, lambda name: save_with_no_event(file_with(name)))


def test_sighup_has_the_files_read_without_waiting_for_the_poll(
    remora, file_with, save_with_no_event
):
    def save_and_signal(name):
        save_with_no_event(file_with(name))
        remora.daemon.send_signal(signal.SIGHUP)

    remora.serve(file_with(new_name()))
    assert_read_on("request", remora, save_and_signal)


def test_the_watcher_follows_a_checkout_whose_link_is_swapped(remora, tools):
    def check_out(commit):
        remora.write(DEBUG_LOG | {"include": ["./tools/*.yaml"]}, f"{commit}/remora.yaml")
        remora.write(tools(commit), f"{commit}/tools/all.yaml")
        relink(remora.folder / "current", commit)

    def edit_the_checkout(name):
        remora.write(tools(name), "current/tools/all.yaml")

    check_out("first")
    remora.config = remora.folder / "current/remora.yaml"
    remora.serve()
    for change in (check_out, check_out, edit_the_checkout):
        assert_read_on("watcher", remora, change)


def test_the_watcher_follows_a_config_map(remora, file_with):
    def project(version):
        remora.write(file_with(version), f"..{version}/remora.yaml")
        relink(remora.folder / "..data", f"..{version}")

    project("first")
    remora.config.symlink_to("..data/remora.yaml")
    remora.serve()
    for _ in range(2):
        assert_read_on("watcher", remora, project)


def test_included_files_come_change_and_go_and_an_editors_litter_is_ignored(remora, tools):
    remora.write({"include": ["./deep/inner.yaml"]}, "outer.yaml")
    remora.write(tools("a"), "deep/inner.yaml")
    client = remora.serve({"include": ["./outer.yaml", "./later/*.yaml"]}).http()
    remora.write(tools("b"), "deep/inner.yaml")
    lists(client, "b")
    for litter in (".c.yaml.swp", "c.yaml~", ".#c.yaml", "#c.yaml#", "4913", ".hidden.yaml"):
        remora.write("tools: [", f"later/{litter}")
    added = remora.write(tools("c"), "later/c.yaml")
    lists(client, "b", "c")
    added.unlink()
    lists(client, "b")


def test_a_rotated_secret_restarts_just_what_uses_it(remora, backend):
    remora.write("old\n", "secrets/token")
    secret = "${file:./secrets/token}"
    servers = [mock("keyed") | {"env": {"TOKEN": secret}}, mock("plain")]
    declared = backend.tool("declared", auth={"type": "bearer", "token": secret})
    client = remora.serve({"servers": servers, "tools": [declared]}).http()
    keyed, plain = (inspect(client, f"{name}__inspect") for name in ("keyed", "plain"))
    assert keyed["env"]["TOKEN"] == "old"
    remora.write("new\n", "secrets/token")
    eventually(lambda: inspect(client, "keyed__inspect")["env"]["TOKEN"] == "new")
    assert inspect(client, "declared")["authorization"] == "Bearer new"
    assert inspect(client, "plain__inspect")["pid"] == plain["pid"]
    eventually(lambda: not alive(keyed["pid"]))


def test_a_secret_that_appears_enables_its_server(remora):
    remora.serve({"servers": [mock() | {"env": {"TOKEN": "${file:./secrets/token}"}}]})
    remora.wait_for("mock", "disabled")
    remora.write("here", "secrets/token")
    remora.wait_for("mock")


def test_a_replaced_authority_or_spec_is_seen(remora, remote_mock, backend):
    def spec(operation):
        get = {"operationId": operation, "responses": {"200": {"description": "Fine"}}}
        info = {"title": "API", "version": "1"}
        return {"openapi": "3.0.0", "info": info, "paths": {"/api": {"get": get}}}

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    remora.write(trustme.CA().cert_pem.bytes().decode(), "tls/ca.pem")
    remora.write(spec("before"), "specs/api.yaml")
    servers = [
        remote_mock(tls=tls).entry() | {"tls": {"ca_file": "./tls/ca.pem"}},
        {"name": "api", "type": "openapi", "spec": "./specs/api.yaml", "url": backend.url},
    ]
    remora.serve({"servers": servers}).wait_for("mock", "failed")
    remora.write(authority.cert_pem.bytes().decode(), "tls/ca.pem")
    remora.wait_for("mock")
    remora.write(spec("after"), "specs/api.yaml")
    lists(remora.http("/mcp/api"), "after")


def test_only_what_changed_is_touched(remora):
    names = ["kept", "reshaped", "replaced", "removed", "disabled"]
    client = remora.serve({"servers": [mock(name) for name in names]}).http()
    pids = {name: inspect(client, f"{name}__inspect")["pid"] for name in names}
    servers = [
        mock("added"),
        mock("replaced") | {"env": {"MODE": "new"}},
        mock("reshaped") | {"hide": ["echo"], "display_name": "Reshaped", "timeout": "1m"},
        mock("kept"),
        mock("disabled") | {"enabled": False},
    ]
    remora.reload({"servers": servers, "roles": [{"name": "unused", "allow": ["kept/*"]}]})
    for name in ("kept", "reshaped"):
        assert inspect(client, f"{name}__inspect")["pid"] == pids.pop(name)
    assert inspect(client, "replaced__inspect")["env"]["MODE"] == "new"
    assert client.ask("added__echo", text="hi") == "hi"
    for gone in ("reshaped", "removed", "disabled"):
        assert client.start_call(f"{gone}__echo").error().code == -32602
    eventually(lambda: not any(map(alive, pids.values())))
    [summary] = [line for line in remora.log.splitlines() if "generation 2" in line]
    for change in ("starting added", "restarting replaced", "stopping disabled, removed"):
        assert change in summary
    assert "kept" not in summary and "changed server reshaped;" in summary
    remora.reload({"servers": servers, "roles": [{"name": "unused", "allow": ["*"]}]})
    eventually(lambda: "generation 3 is live: changed role unused;" in remora.log)


def test_a_slow_start_delays_neither_other_changes_nor_the_next_reload(
    remora, tools, gate, journal
):
    client = remora.serve(tools("one")).http()
    slow = {"servers": [mock(hold=gate, journal=journal)]}
    for name in ("two", "three"):
        remora.reload(tools(name) | slow)
        assert f"/api/{name}" in client.ask(name)
    assert remora.server("mock")["state"] == "starting"
    eventually(journal.pids)
    remora.reload(tools("four"))
    eventually(lambda: not any(map(alive, journal.pids())))


def test_a_bad_tree_changes_nothing_and_is_reported_until_it_is_mended(remora, tools):
    remora.write(tools("included"), "more.yaml")
    good = {"include": ["./more.yaml"], "servers": [mock(tools=["inspect"])]}
    remora.serve(good).wait_for("mock")
    client, whole = remora.http(), remora.config.read_text()
    before = remora.status()["config_hash"], client.names(), inspect(client, "mock__inspect")["pid"]
    for name, content, clue in [
        ("remora.yaml", whole + "serverz: []\n", f"remora.yaml:{len(whole.splitlines()) + 1}"),
        ("remora.yaml", "", "empty"),
        ("remora.yaml", whole[: whole.index("  command")], "command"),
        ("remora.yaml", None, "remora.yaml"),
        ("more.yaml", "tools: [", "more.yaml:"),
        ("more.yaml", None, "more.yaml"),
    ]:
        path = remora.folder / name
        original = path.read_text()
        path.unlink() if content is None else remora.write(content, name)
        assert clue in eventually(lambda: remora.status()["config_error"])
        pid = inspect(client, "mock__inspect")["pid"]
        assert (remora.status()["config_hash"], client.names(), pid) == before
        remora.write(original, name)
        eventually(lambda: not remora.status()["config_error"])


def test_a_file_that_is_valid_halfway_is_not_applied_while_it_is_being_written(remora, tools):
    first = remora.serve(tools("a", "b")).status()["generation"]
    whole = remora.write(tools("a", "c"), "draft.yaml").read_text()
    half = whole.index("- name: c")
    with remora.reloading(), remora.config.open("w") as file:
        print(whole[:half], end="", file=file, flush=True)
        # Longer than the interval at which the files are compared.
        time.sleep(2.5)
        file.write(whole[half:])
    assert (remora.http().names(), remora.status()["generation"]) == (["a", "c"], first + 1)


def test_a_fault_is_logged_once_and_shown_by_the_status_command(remora, tools):
    remora.serve(tools("one"))
    remora.write("tools: []\nserverz: []\n")
    eventually(lambda: "remora.yaml:2" in remora.log)
    for _ in range(3):
        remora.daemon.send_signal(signal.SIGHUP)
        remora.write("litter", "notes.txt")
        assert "remora.yaml:2" in remora.run("status").stdout
    remora.reload(tools("two"))
    assert remora.log.count("remora.yaml:2") == 1


def test_generation_and_hash_tell_which_files_are_live(remora, tools):
    first = remora.serve(tools("one")).status()
    remora.reload(tools("two"))
    second = remora.status()
    remora.reload(tools("one"))
    third = remora.status()
    assert first["generation"] < second["generation"] < third["generation"]
    assert first["config_hash"] == third["config_hash"] != second["config_hash"]
    remora.write(tools("one"))
    remora.daemon.send_signal(signal.SIGHUP)
    assert remora.status()["generation"] == third["generation"]


def test_a_new_address_waits_for_a_restart_and_the_rest_applies(remora, tools, closed_port):
    listening = {"transport": "http", "listen": "127.0.0.1:0"}
    client = remora.serve(listening | tools("one"), listen=None).http()
    assert not remora.status()["restart_needed"]
    moved = {"listen": f"127.0.0.1:{closed_port.port}", "limits": {"request_size": "1KiB"}}
    remora.reload(listening | moved | tools("two"))
    assert remora.status()["restart_needed"]
    assert client.names() == ["two"]
    assert client.start_call("two", {"text": "x" * 2000}).status == 413
