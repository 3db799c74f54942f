"""A file that is being written holds up no other, and half of it is not applied."""

import contextlib
import itertools
import threading

import pytest

from harness import eventually
from harness.admin_api import ROOT, api, is_accepted
from harness.users import key_of, user

CONFIG = {"include": ["./more/*.yaml"], "users": [ROOT]}


@pytest.fixture(autouse=True)
def team(remora):
    path = remora.write({"users": [user("bob"), user("cy")]}, "more/team.yaml")
    remora.serve(CONFIG | {"users": [ROOT, user("ann")]})
    return path


@contextlib.contextmanager
def repeating(step):
    done = threading.Event()

    def repeat():
        for count in itertools.count():
            step(count)
            if done.wait(0.002):
                break

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def revoke_ann(remora):
    remora.reload(CONFIG)
    assert not is_accepted(remora, key_of("ann"))


@pytest.mark.parametrize("name", ["notes.yaml", "team.yaml"])
def test_a_file_that_no_load_reads_is_not_waited_for(remora, name):
    with (remora.folder / name).open("wb", 0) as file, repeating(lambda _: file.write(b"# a\n")):
        revoke_ann(remora)
    assert "open for writing" not in remora.log


def test_half_a_file_is_shown_and_left_out_while_revocations_land(remora, team):
    api(remora, "POST", "users", user("dee"), expect=201)
    whole = team.read_bytes()
    with team.open("wb", 0) as file:
        file.write(whole[: whole.index(b"- name: cy")])
        api(remora, "DELETE", "users/dee/keys/dee", expect=204)
        assert not is_accepted(remora, key_of("dee"))
        revoke_ann(remora)
        assert is_accepted(remora, key_of("cy"))
        assert "team.yaml is open for writing" in remora.run("status").stdout
    eventually(lambda: not is_accepted(remora, key_of("cy")))
    eventually(lambda: not remora.status()["warnings"])
    assert remora.log.count("team.yaml is open for writing") == 1


def test_a_file_that_is_rewritten_without_end_loses_nothing_and_holds_up_no_other(remora, team):
    whole = team.read_text()
    with repeating(lambda count: team.write_text(f"# {count}\n{whole}")):
        revoke_ann(remora)
        assert is_accepted(remora, key_of("cy"))
    assert "suspended the account of ann" in remora.log
    assert remora.log.count("suspended the account") == 1
