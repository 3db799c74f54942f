"""A slip on the command line is answered with its cause and its mend."""

import pytest

from harness.apis import tool
from harness.peers import mock
from harness.users import user

URL = "http://127.0.0.1:1/"
CONFIG = {
    "tools": [
        tool("get_note", URL),
        tool("wiki", URL, auth={"type": "bearer", "token_env": "UNSET_TOKEN"}),
        tool("mail", URL, auth={"type": "bearer", "token": "${user:mail}"}),
    ],
    "servers": [mock(tools=["ping"]), mock("off") | {"enabled": False}],
    "users": [user("ann", allow=["mock/*"])],
}


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("get_not", "did you mean `get_note`?"),
        ("tools/get_note --dry-run", "did you mean `get_note`?"),
        ("mock__pin", "did you mean `mock__ping`?"),
        ("ping", "did you mean `mock__ping`?"),
        ("mock/ping", "did you mean `mock__ping`?"),
        ("wiki", "it is disabled: the variable `UNSET_TOKEN` is not set"),
        ("off__ping", "server `off` is disabled"),
        ("mail", "it needs --user"),
        ("get_note --user ann", "`remora can-i ann tools/get_note` says why"),
        ("zeppelin", "`remora tools` lists them"),
    ],
)
def test_call_says_why_it_knows_no_such_tool(remora, words, advice):
    remora.write(CONFIG)
    assert advice in remora.run("call", *words.split(), expect=1).stderr.splitlines()[-1]


@pytest.mark.parametrize("command", ["status --url", "client cursor --url", "bridge"])
@pytest.mark.parametrize("address", ["127.0.0.1:1", "localhost:1"])
def test_an_address_without_its_scheme_is_wrong_usage(remora, command, address):
    assert "starts with http://" in remora.run(*command.split(), address, expect=2).stderr


def test_listen_takes_what_the_file_takes(remora):
    assert "such as 127.0.0.1:8090" in remora.run("--listen", "8090", expect=2).stderr
    assert remora.serve({"tools": []}, listen="localhost:0").url.startswith("http://127.0.0.1:")


def test_a_daemon_that_is_asked_wrongly_says_how_to_ask(remora):
    remora.serve({"users": [user("ann")]}, env={"REMORA_KEY": ""})
    assert "set REMORA_KEY" in remora.run("status", "--url", remora.url, expect=1).stderr
    assert "without /mcp" in remora.run("status", "--url", f"{remora.url}/mcp", expect=1).stderr
    done = remora.run("logs", "tme")
    assert done.stdout == "" and "`remora status` shows" in done.stderr
