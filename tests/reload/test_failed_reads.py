"""A failed read is never a change, and a damaged `managed.yaml` gives nothing back."""

import os
import resource
import signal

import pytest
import trustme
import yaml

from harness import eventually
from harness.admin_api import ROOT, api, is_accepted
from harness.peers import inspect, mock
from harness.users import key_of, user

DAMAGES = {
    "empty": lambda text: b"",
    "junk": lambda text: b"\xff\x00junk",
    "cut before its stops": lambda text: text[: text.index(b"stopped:")],
    "cut within its stops": lambda text: text[: text.index(b"- halted")],
    "cut within a name": lambda text: text[: text.index(b"ted\n", text.index(b"- halted"))],
    "misspelt": lambda text: text.replace(b"stopped:", b"stoped:"),
}


@pytest.fixture
def managed(remora, journal):
    """The file of a daemon that has the user `ann`, a revoked key, and `halted` stopped."""
    servers = [mock("running"), mock("halted", journal=journal)]
    remora.serve({"servers": servers, "users": [ROOT, user("old")]})
    remora.wait_for("halted")
    api(remora, "POST", "users", user("ann"), expect=201)
    api(remora, "POST", "users", user("revoked"), expect=201)
    api(remora, "POST", "servers/halted/stop", {})
    api(remora, "DELETE", "users/revoked/keys/revoked", expect=204)
    return remora.state / "managed.yaml"


def assert_as_managed(remora):
    assert remora.server("halted")["state"] == "stopped"
    assert is_accepted(remora, key_of("ann")) and not is_accepted(remora, key_of("revoked"))


def warnings(remora):
    return "\n".join(remora.status()["warnings"])


def test_out_of_descriptors_nothing_changes_and_the_files_are_read_again(remora, managed, journal):
    generation, starts = remora.status()["generation"], journal.pids()
    limits = resource.prlimit(remora.daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(remora.daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    eventually(lambda: "nothing was changed, because of cannot read" in remora.log)
    resource.prlimit(remora.daemon.pid, resource.RLIMIT_NOFILE, limits)
    eventually(lambda: "the files are as they were before the fault" in remora.log)
    assert_as_managed(remora)
    assert (remora.status()["generation"], journal.pids()) == (generation, starts)


def test_a_damaged_managed_file_changes_nothing_and_is_left_alone(remora, managed, journal):
    whole, starts = managed.read_bytes(), journal.pids()
    for name, damage in DAMAGES.items():
        managed.write_bytes(damage(whole))
        remora.daemon.send_signal(signal.SIGHUP)
        eventually(lambda: "last good version is served" in warnings(remora))
        assert_as_managed(remora)
        remora.restart()
        assert "last good version is served" in warnings(remora), name
        assert_as_managed(remora)
        api(remora, "POST", "servers/running/stop", {}, expect=500)
        assert managed.read_bytes() == damage(whole)
        managed.write_bytes(whole)
        remora.daemon.send_signal(signal.SIGHUP)
        eventually(lambda: not warnings(remora))
    assert journal.pids() == starts


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_an_unreadable_managed_file_holds_up_no_revocation(remora, managed, make):
    remora.daemon.stop()
    managed.unlink()
    make(managed)
    remora.serve()
    assert "cannot be read" in warnings(remora)
    remora.reload(yaml.safe_load(remora.config.read_text()) | {"users": [ROOT]})
    assert not is_accepted(remora, key_of("old"))
    assert_as_managed(remora)
    api(remora, "POST", "servers/running/stop", {}, expect=500)


def test_with_no_good_version_every_server_is_stopped_and_nobody_is_let_in(remora, journal):
    remora.write("", "state/managed.yaml")
    remora.serve({"servers": [mock(journal=journal)]})
    assert "every server is stopped" in warnings(remora)
    assert remora.server("mock")["state"] == "stopped" and not journal.pids()
    assert not is_accepted(remora, None)

    (remora.state / "managed.yaml").unlink()
    remora.wait_for("mock")
    assert is_accepted(remora, None)


def test_a_hand_edit_and_a_deletion_apply_and_no_damage_undoes_them(remora, managed):
    edited = yaml.safe_load(managed.read_text()) | {"keys": [], "stopped": ["halted", "running"]}
    remora.write(edited, "state/managed.yaml")
    remora.wait_for("running", "stopped")
    remora.daemon.stop()
    managed.write_text(managed.read_text().removesuffix("- running\n"))
    remora.serve()
    assert remora.server("running")["state"] == "stopped"
    assert not is_accepted(remora, key_of("ann"))

    managed.unlink()
    remora.wait_for("halted")
    assert not (remora.state / "managed.yaml.good").exists()


@pytest.mark.parametrize("name", ["token", "key", "ca.pem", "state/age.key"])
def test_a_secret_that_cannot_be_read_disables_nothing(remora, remote_mock, name):
    remora.serve({"users": [ROOT]})
    remora.write("a-token", "token")
    remora.write(key_of("ann"), "key")
    remora.write(trustme.CA().cert_pem.bytes().decode(), "ca.pem")
    encrypted = remora.run("secret", "encrypt", stdin="other").stdout.strip()
    servers = [
        mock() | {"env": {"A": "${file:token}", "B": encrypted}, "isolation": "shared"},
        remote_mock().entry("far") | {"tls": {"ca_file": "ca.pem"}},
    ]
    ann = {"name": "ann", "allow": ["*"], "keys": [{"name": "k", "key": "${file:key}"}]}
    remora.reload({"servers": servers, "users": [ROOT, ann]})
    api(remora, "POST", "users", user("bob"), expect=201)
    client = remora.http(key=key_of("ann"))
    pid = inspect(client, "mock__inspect")["pid"]

    # A link that leads to itself fails for root too, and takes the file's place in one step.
    path = remora.folder / name
    text = path.read_text()
    (remora.folder / "loop").symlink_to(path)
    (remora.folder / "loop").replace(path)
    assert f"cannot read {path}" in eventually(lambda: remora.status()["config_error"])
    api(remora, "DELETE", "users/bob/keys/bob", expect=204)
    assert not is_accepted(remora, key_of("bob"))
    assert inspect(client, "mock__inspect")["pid"] == pid
    assert client.ask("far__echo", text="hi") == "hi"
    # Nor does it hold up the files.
    remora.write({"servers": servers, "users": [ROOT, ann, user("cy")]})
    eventually(lambda: is_accepted(remora, key_of("cy")))
    assert inspect(client, "mock__inspect")["pid"] == pid

    remora.write(text, name)
    eventually(lambda: not remora.status()["config_error"])
    assert inspect(client, "mock__inspect")["pid"] == pid


def test_a_new_secret_that_is_a_folder_holds_up_no_revocation(remora):
    remora.serve({"users": [ROOT, user("ann")]})
    (remora.folder / "token").mkdir()
    remora.reload({"servers": [mock() | {"env": {"A": "${file:token}"}}], "users": [ROOT]})
    assert not is_accepted(remora, key_of("ann"))


def test_a_secret_that_was_never_readable_holds_up_nothing_and_is_tried_again(remora):
    (remora.folder / "token").mkdir()
    config = {"servers": [mock() | {"env": {"A": "${file:token}"}}]}
    remora.serve(config).wait_for("mock", "disabled")
    remora.reload(config | {"roles": [{"name": "new"}]})
    (remora.folder / "token").rmdir()
    remora.write("a-token", "token")
    remora.wait_for("mock")
