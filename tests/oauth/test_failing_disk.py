"""Sign-ins while their file cannot be written or read."""

import contextlib
import resource

import pytest

from harness import eventually, text
from harness.oauth import sign_in


@pytest.fixture
def client(remora, provider):
    remora.write({"listen": "127.0.0.1:0", "servers": [provider.entry()]})
    sign_in(remora)
    remora.serve().wait_for("notes")
    return remora.http("/mcp/notes")


@pytest.fixture
def file(remora, client):
    [path] = (path for path in (remora.state / "oauth").glob("notes-*") if not path.suffix)
    return path


@contextlib.contextmanager
def renewed_on_a_full_disk(remora, provider, client):
    limits = resource.prlimit(remora.daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(remora.daemon.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    provider.access.clear()
    assert client.ask("whoami") == "ada"
    eventually(lambda: "until it can be saved" in remora.log)
    yield
    resource.prlimit(remora.daemon.pid, resource.RLIMIT_FSIZE, limits)


def assert_signed_in_after_restart(remora, provider, client):
    remora.restart()
    provider.access.clear()
    assert client.ask("whoami") == "ada"


def test_a_renewed_token_is_saved_when_there_is_room(remora, provider, client, file):
    old = file.read_bytes()
    with renewed_on_a_full_disk(remora, provider, client):
        assert file.read_bytes() == old
    eventually(lambda: file.read_bytes() != old, timeout=20)
    remora.daemon.kill()
    assert_signed_in_after_restart(remora, provider, client)


def test_it_is_saved_at_shutdown(remora, provider, client):
    with renewed_on_a_full_disk(remora, provider, client):
        pass
    assert_signed_in_after_restart(remora, provider, client)


def test_it_outlives_a_reload_that_removes_its_server(remora, provider, client):
    with renewed_on_a_full_disk(remora, provider, client):
        remora.reload({"servers": []})
    remora.reload({"servers": [provider.entry()]})
    assert_signed_in_after_restart(remora, provider, client)


def test_a_sign_in_that_was_ended_meanwhile_is_not_brought_back(remora, provider, client, file):
    with renewed_on_a_full_disk(remora, provider, client):
        file.unlink()
    remora.daemon.stop()
    assert not file.exists()


def test_a_sign_in_that_was_replaced_meanwhile_stays(remora, provider, client, file):
    with renewed_on_a_full_disk(remora, provider, client):
        file.write_bytes(b"somebody else's")
    remora.daemon.stop()
    assert file.read_bytes() == b"somebody else's"


def test_a_failed_read_signs_nobody_out_and_overwrites_nothing(remora, provider, client, file):
    kept, loop = file.with_suffix(".kept"), file.with_suffix(".loop")
    kept.write_bytes(file.read_bytes())
    # A link to itself cannot be read, even by root, but can be replaced.
    loop.symlink_to(file)
    loop.replace(file)
    assert client.ask("whoami") == "ada"

    provider.access.clear()
    assert "cannot read" in text(client.call("whoami"))
    assert remora.server("notes")["state"] != "needs_login"
    assert file.is_symlink() and not provider.refreshed()
    kept.replace(file)
    eventually(lambda: client.ask("whoami") == "ada")
