"""What a command prints stays text: in a shell, in a client's file and on a terminal."""

import json
import re
import subprocess
import tomllib
from urllib.parse import unquote

import pytest
import yaml

from harness import Remora, eventually
from harness.peers import mock
from harness.users import user

STEERING = "\x1b]0;title\x07\x9b2J\x7f\u202e\u2066\u200f\u061c\rend"
NAMES = ["x;id", "a b'c\"d", "$(id)`id`", "a.b]\n[c", "a/../b?c#d", f"it's{STEERING}"]


def assert_inert(*outputs):
    for output in outputs:
        assert not re.search(
            "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]", output
        )


def shell_words(line):
    """The arguments that bash gives `claude`."""
    script = f"""claude() {{ printf '%s\\0' "$@"; }}; {line}"""
    output = subprocess.check_output(["bash", "-c", script], env={"REMORA_KEY": "k"})
    return output.decode().split("\0")[:-1]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_a_name_stays_one_word_one_key_and_one_segment(remora, name):
    flags = ["--url", "https://example.com/a;b", "--server", name]
    claude, codex = (remora.run("client", client, *flags) for client in ("claude-code", "codex"))
    assert_inert(claude.stdout, claude.stderr, codex.stdout)
    url = json.loads(claude.stdout)["mcpServers"][name]["url"]
    base, _, segment = url.rpartition("/")
    assert (base, unquote(segment)) == ("https://example.com/a;b/mcp", name)
    assert tomllib.loads(codex.stdout)["mcp_servers"][name]["url"] == url
    words = shell_words(re.search("^Or run: (.*)", claude.stderr, re.MULTILINE)[1])
    assert words[4:] == [name, url, "--header", "Authorization: Bearer k"]


@pytest.mark.parametrize("name", ["--scope", "..", ""])
def test_a_name_that_no_quoting_can_keep_is_refused(remora, name):
    remora.run("client", "claude-code", "--url", "http://localhost", f"--server={name}", expect=2)


def test_a_path_stays_one_word(tmp_path):
    remora = Remora(tmp_path / "it's a $HOME; b")
    remora.write({"servers": []})
    command = json.loads(remora.run("client", "claude-code", "--json").stdout)["command"]
    assert shell_words(command)[-3:] == [str(remora.config), "--state-dir", str(remora.state)]


def test_advice_and_the_daemons_log_quote_what_they_name(remora):
    ann = user("ann; id", allow=["mock/inspect"])
    remora.serve({"public_url": "http://localhost/a;b", "servers": [mock()], "users": [ann]})
    assert (
        "remora can-i 'ann; id' mock/echo"
        in remora.run("call", "mock__echo", "--user", "ann; id", expect=1).stderr
    )
    line = eventually(lambda: re.search("to connect a client: (.*)", remora.log))[1]
    assert shell_words(line)[5] == "http://localhost/a;b/mcp"


def test_results_errors_and_definitions_do_not_steer_and_json_is_exact(remora):
    tool = {"name": f"t{STEERING}", "description": STEERING, "inputSchema": {"type": "object"}}
    remora.write({"servers": [mock(tools=["echo", "reply"])]})
    remora.run("lock")
    before = remora.write(remora.config.read_text(), "before/remora.yaml")
    remora.write((remora.folder / "remora.lock").read_text(), "before/remora.lock")
    remora.write({"servers": [mock(tools=["echo", "reply", tool])]})

    def run(*arguments):
        done = remora.run(*arguments, expect=None)
        assert_inert(done.stdout, done.stderr)
        assert "title" in done.stdout + done.stderr
        return done

    def call(name, arguments, *flags):
        return run(
            "call", f"mock__{name}", "--args", json.dumps(arguments, ensure_ascii=False), *flags
        )

    run("lock")
    for style in ("text", "markdown", "json"):
        run("plan", "--from", before, "--format", style)
    run("tools")
    assert STEERING in [
        tool.get("description") for tool in json.loads(run("tools", "--json").stdout)
    ]

    done = call("echo", {"text": f"a\tb\n{STEERING}"})
    assert done.stdout.startswith("a\tb\n\\u{1b}]0;title") and "--json" in done.stderr
    assert (
        json.loads(call("echo", {"text": STEERING}, "--json").stdout)["content"][0]["text"]
        == STEERING
    )
    assert json.loads(
        call("echo", {"text": json.dumps([STEERING], ensure_ascii=False)}).stdout
    ) == [STEERING]
    call("echo", {"text": STEERING}, "--dry-run")
    call("reply", {"error": {"code": 1, "message": STEERING}})


def test_a_list_shows_what_is_invisible_and_a_result_keeps_it(remora):
    text = "10\u202fAM a\u200b\U000e0041z"
    tool = {"name": "t", "description": text, "inputSchema": {"type": "object"}}
    remora.write({"servers": [mock(tools=["echo", tool])]})
    assert "10\u202fAM a\\u{200b}\\u{e0041}z" in remora.run("tools").stdout
    assert (
        remora.run("call", "mock__echo", "--args", json.dumps({"text": text})).stdout == f"{text}\n"
    )


@pytest.mark.parametrize("style", ["text", "json"])
def test_logs_and_status_do_not_steer_and_json_is_exact(remora, style):
    remora.serve({"log": {"level": "debug", "format": style}, "servers": [mock()]})
    remora.http().ask("mock__shout", stderr=STEERING)
    stored = eventually(lambda: remora.run("logs", "mock", "--stderr", "--json").stdout)
    assert json.loads(stored)["line"] == STEERING and STEERING in remora.server("mock")["stderr"]
    eventually(lambda: "title" in remora.log)
    assert_inert(stored, remora.log, remora.run("logs", "mock").stdout)
    assert_inert(remora.run("status", "--json").stdout)


def test_imported_yaml_does_not_steer_and_is_exact(remora):
    servers = {STEERING: {"command": "a", "args": ["b\u202ec"], "env": {"A": "b"}, STEERING: 1}}
    done = remora.run("import", "-", stdin=json.dumps({"mcpServers": servers}))
    assert_inert(done.stdout, done.stderr)
    assert yaml.safe_load(done.stdout)["servers"][0]["command"] == ["a", "b\u202ec"]
    remora.write(done.stdout)
    remora.run("validate")
