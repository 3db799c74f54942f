"""The commands that need no daemon: init, completions, can-i, test, key, password and secret."""

import base64
import hashlib
import json
import os
import pty
import subprocess

import bcrypt
import pytest

from harness import ROOT, eventually, program
from harness.golden import GOLDEN, assert_golden
from harness.peers import inspect, mock


def test_init_writes_a_valid_file_with_its_schema_and_overwrites_nothing(remora):
    remora.run("init")
    assert remora.run("validate", "--strict").stdout == "config OK: 1 tools\n"
    schema = "schema/remora.schema.json"
    assert f"$schema=./{schema}" in remora.config.read_text()
    assert (remora.folder / schema).read_text() == (ROOT / schema).read_text()

    examples = remora.config.read_text().replace("\n#  ", "\n ")
    for key in ("servers", "roles", "users"):
        examples = examples.replace(f"# {key}:", f"{key}:")
    remora.write(examples)
    assert "1 server, 1 role, 1 user" in remora.run("validate", "--strict").stdout
    assert "exists already" in remora.run("init", expect=1).stderr
    assert remora.config.read_text() == examples


def test_bash_completes_commands(remora):
    script = remora.run("completions", "bash").stdout
    ask = 'COMP_WORDS=(remora va) COMP_CWORD=1; _remora remora va remora; echo "${COMPREPLY[@]}"'
    done = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)
    assert done.stdout == "validate\n"
    remora.run("completions", "dos", expect=2)


ACCESS = """\
tools:
  - name: scale
    server: ops
    input: {replicas: {type: integer, default: 1}}
    backend: {type: rest, http_method: POST, url: "http://a.test/scale"}
  - {name: usage, server: ops, backend: {type: rest, url: "http://a.test/usage"}}
servers:
  - name: github
    type: remote
    url: http://a.test/mcp
    hide: [delete_*]
    overrides: {issue_write: {name: write, fixed_args: {owner: home}}}
  - {name: mail, type: remote, url: "http://a.test", auth: {type: bearer, token: "${user:mail}"}}
roles:
  - name: family
    allow:
      - {match: "*", read_only: true}
      - {match: github/issue_write, when: 'args.owner == "home" && args.repo == "chores"'}
      - {match: ops/scale, when: args.replicas < 3}
      - github/resource:file:///shared/*
  - name: owner
    allow: ["*"]
    deny: [github/merge_*]
users:
  - {name: bob, roles: [family]}
  - name: ann
    roles: [owner]
    secrets: {mail: "${UNSET_MAIL}"}
    keys:
      - {name: ci, key: "${UNSET_CI}", allow: [github/get_*]}
      - {name: old, key: "${UNSET_OLD}", expires: 2020-01-01}
      - {name: graphs, key: "${UNSET_GRAPHS}", scopes: [metrics]}
"""
QUESTIONS = [
    "ann github/issue_write",
    "ann github/merge_pull",
    "ann github/delete_repo",
    "ann mail/send",
    "bob mail/send --read-only",
    "ann github/get_me --key ci",
    "ann github/issue_write --key ci",
    "ann github/get_me --key old",
    "ann github/get_me --key graphs",
    "bob ops/usage",
    "bob ops/usge",
    "bob ops/scale",
    'bob ops/scale --args {"replicas":"2"}',
    'bob ops/scale --args {"replicas":3}',
    'bob github/issue_write --args {"repo":"chores","owner":"work"}',
    "bob github/issue_write",
    "bob github/get_me",
    "bob github/get_me --read-only",
    "bob github/prompt:review",
    "bob github/resource:file:///shared/list",
    "bob github/resource:file:///shared/../private",
    "anonymous ops/usage",
    "bobb ops/usage",
    "bob gitub/get_me",
    "bob ops/usage --key ci",
    "bob usage",
    "bob github__write",
]


def test_can_i_names_the_rule_that_decides(remora):
    remora.write(ACCESS)
    transcript = ""
    for question in QUESTIONS:
        done = remora.run("can-i", *question.split(), expect=None)
        transcript += f"$ remora can-i {question}\n{done.stdout}{done.stderr}\n"
        assert done.returncode == {"yes": 0, "no": 1, "": 2}[done.stdout.partition(":")[0]]
    assert_golden(transcript, GOLDEN / "can-i.txt")
    answer = json.loads(remora.run("can-i", "ann", "github/merge_pull", "--json", expect=1).stdout)
    assert (answer["rule"], answer["place"]) == ("deny github/merge_*", "remora.yaml:23")


def test_tests_pass_or_say_why_not(remora):
    passing = """\
tests:
  - {user: ann, call: github/merge_pull, expect: deny}
  - {user: ann, key: ci, call: github/get_me, expect: allow}
  - {user: bob, call: github/issue_write, args: {repo: chores}, expect: allow}
"""
    remora.write(ACCESS + passing)
    assert remora.run("test").stdout.endswith("3 tests: 3 passed, 0 failed\n")
    failing = """\
  - {user: ann, call: ops/scale, expect: deny}
  - {user: bob, call: ops/scale, args: {replicas: 9}, expect: allow}
  - {user: bob, call: ops/scael, expect: deny}
"""
    remora.write(ACCESS + passing + failing)
    done = remora.run("test", expect=1)
    assert_golden(done.stderr + done.stdout, GOLDEN / "test.txt")
    report = json.loads(remora.run("test", "--json", expect=1).stdout)
    assert [test["passed"] for test in report["tests"]] == [True] * 3 + [False] * 3


def test_a_new_key_opens_the_gateway_through_its_hash(remora):
    made = json.loads(remora.run("key", "new", "--json").stdout)
    assert made["sha256"] == hashlib.sha256(made["key"].encode()).hexdigest()
    assert made["key"] not in remora.run("key", "new").stdout
    keys = [{"name": "laptop", "sha256": made["sha256"]}]
    users = [{"name": "ann", "allow": ["*"], "keys": keys}]
    remora.serve({"servers": [mock()], "users": users})
    assert inspect(remora.http("/mcp/mock", key=made["key"]))["pid"]


def test_a_password_hash_is_bcrypt_of_the_line(remora):
    made = remora.run("password", "hash", stdin=" pässword\r\n").stdout.strip()
    assert bcrypt.checkpw(" pässword".encode(), made.encode())
    assert "empty" in remora.run("password", "hash", stdin="\n", expect=1).stderr
    assert "shorter" in remora.run("password", "hash", stdin="x" * 80, expect=1).stderr


def test_a_terminal_does_not_echo_a_secret(remora):
    remora.run("secret", "keygen", "--output", remora.state / "age.key")
    terminal, its_end = pty.openpty()
    streams = {"stdin": its_end, "stdout": its_end, "stderr": its_end}
    with subprocess.Popen(remora.command("secret", "encrypt"), **streams) as typing:
        shown = os.read(terminal, 4096)
        os.write(terminal, b"hunter2\n")
        assert typing.wait() == 0
    os.close(its_end)
    while b"encrypted:" not in shown:
        shown += os.read(terminal, 4096)
    os.close(terminal)
    assert shown.startswith(b"Type the ") and b"hunter2" not in shown


def age(*arguments, stdin=b""):
    return subprocess.run(arguments, input=stdin, capture_output=True, check=True).stdout


def environment(remora, variables, **options):
    """What a server that is given `variables` finds in its environment."""
    remora.write({"servers": [mock() | {"env": variables}]})
    return json.loads(remora.run("call", "mock__inspect", **options).stdout)["env"]


def test_age_opens_what_remora_encrypts_for_each_recipient(remora):
    ours, theirs = remora.folder / "ours.key", remora.folder / "theirs.key"
    remora.run("secret", "keygen", "--output", ours)
    assert ours.stat().st_mode & 0o777 == 0o600
    remora.run("secret", "keygen", "--output", ours, expect=1)
    age(program("age-keygen"), "-o", theirs)
    flags = [
        f"--recipient={age('age-keygen', '-y', key).decode().strip()}" for key in (ours, theirs)
    ]
    value = remora.run("secret", "encrypt", *flags, stdin="two\nlines\n").stdout
    ciphertext = base64.b64decode(value.removeprefix("encrypted:"))
    for key in (ours, theirs):
        assert age(program("age"), "-d", "-i", key, stdin=ciphertext) == b"two\nlines"
    assert not remora.state.exists()


def test_remora_opens_what_age_encrypts_also_for_an_older_key(remora):
    old, new = (age(program("age-keygen")).decode() for _ in range(2))
    recipient = age("age-keygen", "-y", stdin=old.encode()).decode().strip()
    ciphertext = age(program("age"), "-r", recipient, stdin=b"from age\n")
    env = {"SECRET": "encrypted:" + base64.b64encode(ciphertext).decode()}
    keys = remora.write(new + old, "keys.txt")
    for key in [{"REMORA_AGE_KEY": old}, {"REMORA_AGE_KEY_FILE": str(keys)}]:
        assert environment(remora, env, env=key)["SECRET"] == "from age"


def test_a_private_key_given_as_a_recipient_is_not_repeated(remora):
    key = remora.run("secret", "keygen").stdout.split()[-1]
    assert key not in remora.run("secret", "encrypt", "-r", key, stdin="x", expect=1).stderr


def test_every_form_of_reference_is_expanded_once(remora):
    remora.write("from ${A}\r\n", "secrets/token")
    remora.run("secret", "keygen", "--output", remora.state / "age.key")
    own_key = remora.run("secret", "encrypt", stdin="${A}").stdout.strip()
    written = {
        "PLAIN": ("${A}-${A}", "${B}-${B}"),
        "DEFAULT": ("${UNSET:-one} ${EMPTY:-two} ${A:-three}", "one two ${B}"),
        "OPTIONAL": ("${UNSET:-}", ""),
        "FILE": ("${file:secrets/token}", "from ${A}"),
        "ESCAPED": ("$${A} $A $$", "${A} $A $$"),
        "ENCRYPTED": (own_key, "${A}"),
    }
    variables = {"A": "${B}", "B": "twice", "EMPTY": ""}
    found = environment(remora, {name: pair[0] for name, pair in written.items()}, env=variables)
    assert {name: found[name] for name in written} == {
        name: pair[1] for name, pair in written.items()
    }


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("${UNSET}", "the variable `UNSET` is not set"),
        ("${EMPTY}", "the variable `EMPTY` is empty"),
        ("${file:later}", "cannot read `later`"),
        (None, "encrypted for another key"),
    ],
)
def test_a_missing_secret_disables_only_what_needs_it(remora, value, cause):
    stranger = remora.run("secret", "keygen").stderr.split()[-1]
    value = value or remora.run("secret", "encrypt", "-r", stranger, stdin="x").stdout.strip()
    key = remora.run("secret", "keygen").stdout
    servers = [mock("fine"), mock("needy") | {"env": {"TOKEN": value}}]
    remora.serve({"servers": servers}, env={"EMPTY": "", "REMORA_AGE_KEY": key})
    remora.wait_for("fine")
    assert cause in remora.wait_for("needy", "disabled")["last_error"]
    assert eventually(lambda: "server `needy` is disabled" in remora.log)
    if "later" in value:
        remora.write("now", "later")
        remora.wait_for("needy")


def test_a_checkout_knows_the_hash_that_the_daemon_will_report(remora):
    remora.serve({"log": {"level": "info"}})
    assert remora.run("validate", "--hash").stdout.strip() == remora.status()["config_hash"]
