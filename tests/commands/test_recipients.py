"""Whom `remora secret encrypt` encrypts for. The real `age` makes the keys and opens the values."""

import base64
import json
import shlex
import subprocess

import pytest

from harness import program
from harness.oauth import sign_in
from harness.peers import inspect, mock


def new_key(path):
    """Writes a key to `path`, and returns its public half."""
    subprocess.run([program("age-keygen"), "-o", path], capture_output=True, check=True)
    return subprocess.check_output(["age-keygen", "-y", path], text=True).strip()


def opened(value, key):
    """The plaintext, or None if `key` is no recipient."""
    ciphertext = base64.b64decode(value.removeprefix("encrypted:"))
    done = subprocess.run([program("age"), "-d", "-i", key], input=ciphertext, capture_output=True)
    return done.stdout.decode() if done.returncode == 0 else None


def encrypt(remora, *flags, **options):
    return remora.run("secret", "encrypt", *flags, stdin="hunter2", **options)


def test_recipients_come_before_the_keys_of_this_machine(remora, tmp_path):
    first, second, local = (new_key(tmp_path / name) for name in ("first", "second", "local"))
    foreign = encrypt(remora, "-r", first).stdout.strip()
    env = {"OLD": foreign, "UNSET": "${UNSET}", "NEW": "encrypted:TODO"}
    remora.write({"recipients": [first, second], "servers": [mock() | {"env": env}]})

    done = encrypt(remora, env={"REMORA_AGE_KEY_FILE": str(tmp_path / "local")})
    found = [opened(done.stdout, tmp_path / name) for name in ("first", "second", "local")]
    assert found == ["hunter2", "hunter2", None]
    assert f"{first} and {second}, the `recipients`" in done.stderr and local not in done.stderr

    value = encrypt(remora, "-r", local).stdout
    assert [opened(value, tmp_path / name) for name in ("first", "local")] == [None, "hunter2"]
    assert not remora.state.exists()


@pytest.mark.parametrize("command", [["validate"], ["secret", "encrypt"]])
def test_a_bad_recipient_is_a_fault_that_shows_no_private_key(remora, tmp_path, command):
    public = new_key(tmp_path / "key")
    private = (tmp_path / "key").read_text().split()[-1]
    remora.write({"recipients": [public, private]})
    done = remora.run(*command, stdin="x", expect=1)
    assert "remora.yaml:3" in done.stderr and "age public key" in done.stderr
    assert private not in done.stderr and done.stdout == ""


def test_no_key_is_made_up_and_the_advice_works(remora):
    remora.write({"servers": [mock()]})
    remora.run("call", "mock__echo")
    refused = encrypt(remora, expect=1)
    assert refused.stdout == "" and "recipients" in refused.stderr and not remora.state.exists()

    remora.run(*shlex.split(refused.stderr.splitlines()[-1])[1:])
    done = encrypt(remora)
    assert f"the key in {remora.state / 'age.key'} on this machine" in done.stderr
    remora.write({"servers": [mock() | {"env": {"WORD": done.stdout.strip()}}]})
    assert json.loads(remora.run("call", "mock__inspect").stdout)["env"]["WORD"] == "hunter2"


def test_a_missing_file_is_not_said_to_lack_recipients(remora):
    assert "remora.yaml does not exist" in encrypt(remora, expect=1).stderr


def test_a_daemon_has_its_key_from_the_start(remora):
    value = encrypt(remora.serve({"servers": []})).stdout.strip()
    assert opened(value, remora.state / "age.key") == "hunter2"
    remora.reload({"servers": [mock() | {"env": {"WORD": value}}]})
    assert inspect(remora.http("/mcp/mock"))["env"]["WORD"] == "hunter2"


def test_a_daemon_whose_key_is_in_its_own_environment_gets_no_other(remora, tmp_path):
    new_key(tmp_path / "key")
    remora.serve({"servers": []}, env={"REMORA_AGE_KEY_FILE": str(tmp_path / "key")})
    assert opened(encrypt(remora).stdout, tmp_path / "key") == "hunter2"
    encrypt(remora, env={"REMORA_AGE_KEY_FILE": ""}, expect=1)


def test_a_key_that_a_command_made_counts_only_once_a_gateway_has_run(remora, provider):
    remora.write({"listen": "127.0.0.1:0", "servers": [provider.entry()]})
    sign_in(remora, "notes")
    assert (remora.state / "age.key").exists()
    refused = encrypt(remora, expect=1)
    assert refused.stdout == "" and "for its own use" in refused.stderr
    value = encrypt(remora, *refused.stderr.splitlines()[-1].split()).stdout
    assert opened(value, remora.state / "age.key") == "hunter2"

    remora.run("serve", "--transport", "stdio")
    assert opened(encrypt(remora).stdout, remora.state / "age.key") == "hunter2"
