"""A configuration that is moved away from its default state folder."""

import json
import re
import shutil
import subprocess

import pytest

from harness import Remora, fetch
from harness.paths import BINARY
from harness.peers import mock

CONFIG = {"transport": "http", "servers": []}


class WithDefaultState(Remora):
    def __init__(self, config, home):
        super().__init__(home)
        self.config = config
        self.env |= {"XDG_STATE_HOME": str(home / "my state")}

    def command(self, *arguments):
        return [BINARY, "--config", self.config, *arguments]

    def folders(self):
        return sorted((self.folder / "my state/remora").iterdir())

    def is_open(self):
        self.serve()
        status = fetch(f"{self.url}/mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"}).status
        self.daemon.stop()
        return status != 401

    def move(self, old, new):
        (self.folder / old).rename(self.folder / new)
        self.config = self.folder / new / self.config.relative_to(self.folder / old)

    def refusal(self, *arguments):
        message = self.run(*arguments, expect=1).stderr
        assert "seems to have been moved" in message
        return message

    def follow(self, command):
        advice = re.search(rf"^  ({command} .*)", self.refusal("serve"), re.MULTILINE)[1]
        subprocess.run(advice, shell=True, check=True)


@pytest.fixture
def used(tmp_path):
    """A gateway in `a/`, which has a user that only its state folder knows."""
    with WithDefaultState(tmp_path / "a/remora.yaml", tmp_path) as remora:
        remora.write(CONFIG, "a/remora.yaml")
        remora.serve()
        [folder] = remora.folders()
        with remora.reloading():
            (folder / "managed.yaml").write_text("version: 1\nusers: [{name: ann, allow: ['*']}]\n")
            remora.write(CONFIG | {"log": {"level": "info"}}, "a/remora.yaml")
        remora.daemon.stop()
        yield remora


@pytest.mark.parametrize(("old", "new"), [("a", "b"), ("a/remora.yaml", "a/other.yaml")])
def test_no_command_starts_afresh_and_the_mend_keeps_the_users(used, old, new):
    folders = used.folders()
    used.move(old, new)
    for command in [
        "serve",
        "serve --transport stdio",
        "tools",
        "lock",
        "login x",
        "can-i ann x/y",
    ]:
        assert f"from {used.folder}/a/remora.yaml" in used.refusal(*command.split())
    used.refusal("secret", "encrypt")
    used.run("validate")
    assert used.folders() == folders

    used.follow("mv")
    assert not used.is_open()
    used.move(new, old)
    used.refusal("serve")


def test_the_old_folder_can_be_named_and_is_not_forgotten(used):
    [old] = used.folders()
    used.move("a", "b")
    used.run("serve", "--transport", "stdio", "--user", "ann", "--state-dir", old)
    used.run("serve", "--transport", "stdio", "--state-dir", used.folder / "fresh")
    used.refusal("serve")


def test_starting_without_the_old_state_is_a_choice(used):
    used.move("a", "b")
    used.follow("rm")
    assert used.is_open()


def test_a_copy_and_another_configuration_start(used):
    shutil.copytree(used.folder / "a", used.folder / "b")
    used.config = used.folder / "b/remora.yaml"
    assert used.is_open()
    shutil.rmtree(used.folder / "a")
    assert used.is_open()
    used.config = used.write(CONFIG, "c/remora.yaml")
    assert used.is_open()


def test_a_move_to_a_path_that_was_served_before_is_noticed(used):
    first, used.config = used.config, used.write(CONFIG, "b/remora.yaml")
    assert used.is_open()
    first.replace(used.config)
    used.follow("mv")
    assert not used.is_open()


def test_a_folder_without_a_record_gets_one_also_over_stdio(used):
    [folder] = used.folders()
    (folder / "origin.json").unlink()
    used.run("serve", "--transport", "stdio", "--user", "ann")
    record = json.loads((folder / "origin.json").read_text())
    assert (record["version"], record["path"]) == (1, str(used.config))
    used.move("a", "b")
    used.refusal("serve")


def test_a_byte_order_mark_does_not_hide_a_move(used):
    used.config.write_text("\ufeff" + used.config.read_text())
    assert not used.is_open()
    used.move("a", "b")
    used.refusal("serve")


def test_a_new_starter_is_not_taken_for_one_that_was_deleted(tmp_path):
    with WithDefaultState(tmp_path / "a/remora.yaml", tmp_path) as remora:
        remora.run("init")
        assert remora.is_open()
        shutil.rmtree(tmp_path / "a")
        remora.config = tmp_path / "b/remora.yaml"
        remora.run("init")
        assert remora.is_open()
        remora.move("b", "c")
        remora.refusal("serve")


def test_of_several_old_folders_the_last_used_is_offered_and_one_mend_drops_all(tmp_path):
    with WithDefaultState(None, tmp_path) as remora:
        names = ["a", "b", "c", "d"]
        for name in names:
            remora.config = remora.write(CONFIG, f"{name}/remora.yaml")
            assert remora.is_open()
        for name in names[:-1]:
            shutil.rmtree(tmp_path / name)
        remora.move("d", "e")
        paths = re.findall(r"(?:from|was) \S+/(\w)/remora.yaml", remora.refusal("serve"))
        assert paths == names[::-1]
        remora.follow("rm")
        assert remora.is_open()


def test_a_checkout_that_left_only_a_cache_does_not_stop_the_next(tmp_path):
    with WithDefaultState(None, tmp_path) as remora:
        for name in ("a", "b"):
            remora.config = remora.write({"servers": [mock()]}, f"{name}/remora.yaml")
            assert remora.stdio().names()
            shutil.rmtree(tmp_path / name)


def test_a_link_that_is_swapped_to_a_new_checkout_is_no_move(used):
    used.config = used.folder / "current/remora.yaml"
    used.config.parent.symlink_to("one")
    shutil.copytree(used.folder / "a", used.folder / "one")
    assert used.is_open()
    folders = used.folders()
    (used.folder / "one").rename(used.folder / "two")
    used.config.parent.unlink()
    used.config.parent.symlink_to("two")
    assert used.is_open() and used.folders() == folders
