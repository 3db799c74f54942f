"""Reading the files: includes, references, other spellings, limits, and how faults are shown."""

import json
import os
import random

import pytest

from harness.golden import GOLDEN, assert_golden

FAULTS = sorted((GOLDEN / "faults").glob("*.yaml"))


def tool(name, **backend):
    return {"name": name, "backend": {"type": "rest", "url": "http://127.0.0.1:1/", **backend}}


def faults(remora, **options):
    return remora.run("validate", expect=1, **options).stderr


def request(remora, name, arguments=None, **options):
    """The request that a tool would send."""
    arguments = json.dumps(arguments or {})
    return remora.run("call", name, "--args", arguments, "--dry-run", **options).stdout


@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.stem)
def test_every_fault_is_shown_at_once_with_its_place(remora, path):
    remora.write(path.read_text())
    shown = faults(remora, env={"PVE_USER": "set"})
    assert "hunter2-marker" not in shown
    assert_golden(shown, path.with_suffix(".txt"))


def test_a_missing_file_says_how_to_get_one(remora):
    assert "remora init" in faults(remora)


def test_warnings_fail_only_when_strict(remora):
    unpinned = {"name": "time", "type": "stdio", "package": "pypi:mcp-server-time"}
    remora.write({"tools": [tool("a")], "servers": [unpinned]})
    done = remora.run("validate")
    assert done.stdout.startswith("config OK: 1 tools") and "has no version" in done.stderr
    remora.run("validate", "--strict", expect=1)


def test_validation_needs_no_secret_and_leaves_no_state(remora):
    remora.write({"tools": [tool("a", auth={"type": "bearer", "token_env": "UNSET_TOKEN"})]})
    done = remora.run("validate", "--strict")
    assert "tool `a` would be disabled on this machine: the variable `UNSET_TOKEN`" in done.stderr
    assert not remora.state.exists()


def test_includes_take_files_patterns_and_folders_and_nest(remora):
    remora.write({"include": ["./one.yaml", "./many/**/*.yaml", "./folder", "./none/*.yaml"]})
    remora.write({"tools": [tool("one")], "include": ["./many/a.yaml"]}, "one.yaml")
    remora.write({"tools": [tool("a")]}, "many/a.yaml")
    remora.write({"include": ["../../beside.yaml"]}, "many/deep/b.yaml")
    remora.write({"tools": [tool("beside")]}, "beside.yaml")
    remora.write({"tools": [tool("yml")]}, "folder/c.yml")
    remora.write("", "folder/empty.yaml")
    for litter in ["folder/notes.txt", "many/.a.yaml", "many/#a.yaml", "folder/c.yml~"]:
        remora.write("not: [valid", litter)
    assert remora.run("validate").stdout == "config OK: 4 tools\n"


def test_a_cycle_is_refused_and_a_fault_names_its_own_file(remora):
    remora.write({"include": ["sub/a.yaml"]})
    remora.write("include: [b.yaml]\nlisten: 127.0.0.1:1\n", "sub/a.yaml")
    remora.write("include: [a.yaml]\n", "sub/b.yaml")
    shown = faults(remora)
    assert "including `sub/a.yaml` makes a cycle\n --> sub/b.yaml:1:11" in shown
    assert "--> sub/a.yaml:2:1" in shown and "it belongs in the top file" in shown


def test_defaults_fill_only_their_own_file(remora):
    backend = {"type": "rest", "base_url": "http://a.test/v1/", "headers": {"A": "1", "B": "2"}}
    own = {"url": "/items", "headers": {"b": "$.input.b"}}
    remora.write({"defaults": {"backend": backend}, "tools": [{"name": "a", "backend": own}]})
    sent = request(remora, "a", {"b": "mine"}).lower()
    assert sent.startswith("get http://a.test/v1/items") and "\na: " in sent and "b: mine" in sent

    remora.write({"defaults": {"backend": backend}, "include": ["other.yaml"]})
    remora.write({"tools": [{"name": "a", "backend": own}]}, "other.yaml")
    assert "`backend` needs `type`" in faults(remora)


CLEAN = """\
sse_port: 8000
tools:
  - name: find
    input: {limit: {type: integer, default: 10, maximum: 50, required: true}}
    backend: {type: rest, http_method: POST, url: "http://a.test/", timeout: 90s}
servers:
  - name: box
    type: http
    image: example/box
    port: 8000
    memory: 512m
    command: [serve, --port, "8000"]
    env: {DEBUG: "true", PORT: "80", VERSION: "1.10"}
    read_only: true
roles:
  - {name: all, allow: [box/*]}
users:
  - {name: ann, roles: [all]}
"""
SPELLINGS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "document marks": f"%YAML 1.2\n---\n{CLEAN}...\n",
    "quoted numbers": CLEAN.replace(": 8000", ': "8000"').replace(": 10,", ': "10",'),
    "quoted keywords": CLEAN.replace(": 50", ': "50"').replace(
        "required: true", 'required: "true"'
    ),
    "unquoted text": CLEAN.replace('"true"', "true")
    .replace('"80"', "80")
    .replace('"1.10"', "1.10"),
    "yes": CLEAN.replace("read_only: true", "read_only: yes"),
    "letter case": CLEAN.replace("POST", "post"),
    "units": CLEAN.replace("512m", "512MiB").replace("90s", "1m 30s"),
    "lone values": CLEAN.replace("[all]", "all").replace("[box/*]", "box/*"),
    "command line": CLEAN.replace('[serve, --port, "8000"]', "serve --port 8000"),
    "anchors": "x-base: &base {type: http, image: other, port: 8000}\n"
    + CLEAN.replace("    type: http\n", "    <<: *base\n").replace("    port: 8000\n", ""),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_mean_the_same(remora, spelling):
    clean = remora.write(CLEAN, "clean/remora.yaml")
    remora.config.write_bytes(SPELLINGS[spelling].encode())
    remora.run("validate", "--strict")
    plan = json.loads(remora.run("plan", "--from", clean, "--json").stdout)
    assert [server["action"] for server in plan["servers"]] in ([], ["update"])
    assert not plan["access"] and not plan["restart_needed"]
    assert request(remora, "find") == request(remora, "find", {"limit": 10})
    assert "50" in remora.run("call", "find", "--args", '{"limit": 51}', expect=1).stdout


def aliases_of_aliases():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["x-0: &a0 [word]", *levels]).encode()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        pytest.param(lambda: b"#" * (16 << 20) + b"\n", "larger than 16 MiB", id="large"),
        pytest.param(lambda: b"x-a: " + b"[" * 200 + b"]" * 200, "more than 128 deep", id="deep"),
        pytest.param(aliases_of_aliases, "too large with its aliases", id="aliases"),
        pytest.param(lambda: "tools: []".encode("utf-16"), "save it as UTF-8", id="utf-16"),
        pytest.param(lambda: b"tools: !include more.yaml", "tags are not supported", id="tag"),
        pytest.param(lambda: "a: 1\nb:\u00a02\nc: 3".encode(), "no-break space", id="nbsp"),
        pytest.param(lambda: b"```yaml\ntools: []\n```", "Markdown fence", id="fence"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(remora, contents, cause):
    remora.config.write_bytes(contents())
    assert cause in faults(remora)


def test_a_pipe_is_not_waited_for(remora):
    remora.write({"include": ["pipe.yaml"]})
    os.mkfifo(remora.folder / "pipe.yaml")
    assert "not a regular file" in faults(remora)


def test_a_setting_cannot_do_without_its_reference(remora):
    remora.write({"public_url": "${UNSET_URL}", "tools": []})
    assert "the variable `UNSET_URL` is not set" in remora.run("tools", expect=1).stderr


def test_ten_thousand_tools_in_two_hundred_files_load(remora):
    arguments = {"id": {"type": "integer", "required": True}}
    for file in range(200):
        tools = [tool(f"t{file}_{n}") | {"input": arguments} for n in range(50)]
        remora.write(json.dumps({"tools": tools}), f"tools/{file}.yaml")
    remora.write({"include": ["tools"]})
    assert remora.run("validate").stdout == "config OK: 10000 tools\n"


def test_damaged_files_get_faults_and_never_show_a_secret(remora):
    source = (
        "servers:\n  - name: a\n    type: remote\n    url: https://u:hunter2marker@a.test/\n"
        "    auth: {type: bearer, token: hunter2marker}\n    headers:\n      X-Key: hunter2marker\n"
        "users:\n  - name: ann\n    allow: [a/*]\n    secrets: {é: 'hunter2marker'}\n"
    )
    chance = random.Random(5)
    for _ in range(150):
        at = chance.randrange(len(source))
        inserted = chance.choice(["", *"\n\t:-[]{}'\"&*!|>#,é\u2028", "${", "<<: ", "? "])
        damaged = source[:at] + inserted + source[at + chance.randrange(3) :]
        remora.write(damaged)
        done = remora.run("validate", expect=None)
        assert done.returncode in (0, 1), damaged
        assert "hunter2marker" not in done.stderr, damaged
