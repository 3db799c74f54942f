"""Claude Code and Codex make a call, with the set-up that `remora client --write` leaves."""

import re
import tomllib

import pytest

from harness.agents import ClaudeCode, Codex
from harness.peers import mock
from harness.users import key_of, user

TEXT = {"text": "Water the plants"}


@pytest.fixture(params=[ClaudeCode, Codex])
def agent(request, remora, namespace):
    remora.env |= {"HOME": str(remora.folder), "CODEX_HOME": ""}
    return request.param(namespace, remora.folder)


def test_over_http_with_a_key(remora, agent):
    config = {"transport": "http", "servers": [mock()], "users": [user("ann")]}
    remora.serve(config, listen=None).run("client", agent.name, "--write")
    assert agent.ask("mock__echo", TEXT, {"REMORA_KEY": key_of("ann")}) == TEXT["text"]


def test_over_stdio_with_a_server_that_is_slow_and_needs_a_secret(remora, agent):
    slow = mock() | {"env": {"TOKEN": "${WIKI_TOKEN}"}}
    slow["command"] = ["sh", "-c", 'sleep 2; exec "$@"', "sh", *slow["command"]]
    remora.write({"servers": [slow]})
    remora.run("client", agent.name, "--write")
    assert agent.ask("mock__echo", TEXT, {"WIKI_TOKEN": "a-token"}) == TEXT["text"]
    if agent.name == "codex":
        written = tomllib.loads((remora.folder / ".codex/config.toml").read_text())
        assert written["mcp_servers"]["remora"]["required"] is True


def test_from_an_empty_folder_to_a_published_servers_tool(remora, agent, registries):
    remora.env["HOME"] = str(remora.folder)
    remora.run("init")
    remora.run("add", "pypi:mcp-server-time")
    remora.run("client", agent.name, "--write")
    # A list waits 5 s for a server, too little on a loaded machine. The lockfile has its tools.
    remora.run("lock")
    env = {"PATH": remora.env["PATH"]}
    assert "Asia/Tokyo" in agent.ask("time__get_current_time", {"timezone": "Asia/Tokyo"}, env)


def test_the_command_that_is_advised_for_signing_in_exists(remora, agent):
    advice = remora.run("client", agent.name, "--url", "https://a.test", "--sign-in").stderr
    [command] = re.findall(r"`(\w+ mcp login) remora`", advice)
    assert f"Usage: {command}" in agent.help("mcp", "login")
