"""`remora client`: each client's own format, and `--write`."""

import json
import tomllib

import pytest

from harness import eventually
from harness.peers import mock
from harness.users import user

URL = "http://127.0.0.1:8090/mcp"
KEYED = {"transport": "http", "servers": [mock()], "users": [user("ann")]}
OIDC = {"issuer": "https://sso.example.com", "audience": "remora"}
FILES = {
    "claude-code": (".mcp.json", "mcpServers"),
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "opencode": ("opencode.json", "mcp"),
    "vscode": (".vscode/mcp.json", "servers"),
}


@pytest.fixture(autouse=True)
def at_home(remora):
    remora.env |= {"HOME": str(remora.folder), "XDG_CONFIG_HOME": "", "CODEX_HOME": ""}
    remora.write(KEYED)


def written(remora, client, name, before, *flags):
    path = remora.write("", name)
    path.write_bytes(before.encode())
    remora.run("client", client, "--write", *flags)
    return path.read_bytes().decode()


def keeps_in_order(before, after):
    rest = iter(after)
    return all(character in rest for character in before)


@pytest.mark.parametrize("client", FILES)
def test_a_file_is_made_as_printed_and_its_other_servers_stay(remora, client):
    name, key = FILES[client]
    printed = json.loads(remora.run("client", client).stdout)
    assert "not running" in remora.run("client", client, "--write").stderr
    assert json.loads((remora.folder / name).read_text()) == printed
    assert "up to date" in remora.run("client", client, "--write").stdout

    before = {"theme": "é", key: {"other": {"command": "x"}}, "inputs": [{"id": "mine"}]}
    after = json.loads(written(remora, client, name, json.dumps(before)))
    inputs = before["inputs"] + printed.get("inputs", [])
    assert after == before | {key: before[key] | printed[key], "inputs": inputs}


def test_json_keeps_its_comments_numbers_indentation_and_line_endings(remora):
    lines = ["\ufeff// Mine", "{", '\t"n": 1.50e+400, /* big */', '\t"servers": {']
    lines += ['\t\t"a": {"url": "http://a//b"}, // last', "\t},", "}"]
    before = "\r\n".join(lines)
    after = written(remora, "vscode", ".vscode/mcp.json", before)
    assert keeps_in_order(before, after) and after.count("\n") == after.count("\r\n")
    assert '// last\r\n\t\t"remora": {\r\n\t\t\t"type": "http"' in after


@pytest.mark.parametrize(
    "before",
    [
        "",
        '# Mine\r\nmodel = "a"\r\n[mcp_servers.other]\r\ncommand = "x"  # no break',
        'mcp_servers = { other = { command = "x" } }  # inline\nwhen = 2026-01-01\n',
        'mcp_servers.other.command = "x"\n[projects."/a"]\ntrust_level = "trusted"\n',
    ],
)
def test_toml_gains_a_table_and_keeps_the_rest(remora, before):
    after = written(remora, "codex", ".codex/config.toml", before)
    expected = tomllib.loads(before)
    entry = {"url": URL, "bearer_token_env_var": "REMORA_KEY"}
    expected.setdefault("mcp_servers", {})["remora"] = entry
    assert tomllib.loads(after) == expected and keeps_in_order(before, after)
    assert after.count("\r\n") in (0, after.count("\n"))


def test_an_earlier_entry_keeps_the_users_settings_and_a_copy_is_made(remora):
    before = (
        '[mcp_servers.remora]  # the gateway\r\ncommand = "remora"\r\nargs = ["serve"]\r\n'
        'tool_timeout_sec = 90  # slow\r\n[mcp_servers.remora.env]\r\nA = "b"\r\n[tui]\r\n'
    )
    after = written(remora, "codex", ".codex/config.toml", before)
    entry = {"tool_timeout_sec": 90, "url": URL, "bearer_token_env_var": "REMORA_KEY"}
    assert tomllib.loads(after) == {"mcp_servers": {"remora": entry}, "tui": {}}
    assert "# the gateway\r\n" in after and "90  # slow\r\n" in after
    [copy] = (remora.state / "replaced").iterdir()
    assert copy.read_bytes() == before.encode()


def test_a_key_that_was_filled_in_stays_unless_the_host_changes(remora):
    name, _ = FILES["claude-desktop"]
    entry = {"command": "/opt/remora", "args": ["bridge", URL], "env": {"REMORA_KEY": "mine"}}
    before = json.dumps({"mcpServers": {"remora": entry}})
    assert written(remora, "claude-desktop", name, before) == before
    assert "mine" not in written(remora, "claude-desktop", name, before, "--url", "https://b.test")


def test_headers_stay_with_their_host_in_any_case(remora):
    name, key = FILES["cursor"]
    headers = {"authorization": "Bearer mine", "CF-Access-Client-Secret": "mine"}
    before = json.dumps({key: {"remora": {"url": URL, "headers": headers, "timeout": 9}}})
    assert written(remora, "cursor", name, before) == before

    done = remora.run("client", "cursor", "--write", "--url", "https://b.test", "--sign-in")
    entry = json.loads((remora.folder / name).read_text())[key]["remora"]
    assert entry == {"url": "https://b.test/mcp", "timeout": 9}
    assert "dropped: headers" in done.stderr

    signing_in = written(remora, "cursor", name, before, "--url", URL, "--sign-in")
    assert list(json.loads(signing_in)[key]["remora"]["headers"]) == ["CF-Access-Client-Secret"]


def test_one_servers_entry_is_updated_only_if_it_leads_to_the_gateway(remora):
    name, key = FILES["cursor"]
    ours = json.dumps({key: {"mock": {"url": f"{URL}/mock"}}})
    assert "REMORA_KEY" in written(remora, "cursor", name, ours, "--server", "mock")

    theirs = json.dumps({key: {"mock": {"url": "https://vendor.example/mcp/mock"}}})
    path = remora.write(theirs, name)
    done = remora.run("client", "cursor", "--write", "--server", "mock", expect=1)
    assert "of its own" in done.stderr and path.read_text() == theirs


def test_the_client_starts_remora_itself_until_a_gateway_runs(remora):
    def entry():
        return json.loads((remora.folder / ".mcp.json").read_text())["mcpServers"]["remora"]

    remora.write({"transport": "http", "servers": [mock()]})
    assert URL in remora.run("client", "claude-code").stdout
    assert "will start Remora itself" in remora.run("client", "claude-code", "--write").stderr
    assert entry()["type"] == "stdio"

    remora.serve()
    assert "itself" not in remora.run("client", "claude-code", "--write").stderr
    assert entry() == {"type": "http", "url": URL}


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({}, ["--server", "mock"]),
        ({}, ["--url", URL]),
        ({"oidc": OIDC}, []),
        ({"anonymous": "guest", "roles": [{"name": "guest", "allow": ["*"]}]}, []),
        ({"public_url": "https://mcp.example.com"}, []),
    ],
)
def test_a_gateway_that_is_shared_or_asked_for_is_reached_by_url(remora, settings, flags):
    remora.write({"transport": "http", "servers": [mock()]} | settings)
    assert '"type": "http"' in written(remora, "claude-code", ".mcp.json", "", *flags)


@pytest.mark.parametrize(
    ("client", "name", "before", "words"),
    [
        ("cursor", ".cursor/mcp.json", '{"mcpServers": {"a": }', "not valid JSON"),
        ("cursor", ".cursor/mcp.json", '{"mcpServers": []}', "not an object"),
        ("cursor", ".cursor/mcp.json", '{"mcpServers": {"mock": {"command": "a"}}}', "of its own"),
        ("codex", ".codex/config.toml", "a = 1\ntoken = hunter2", "line 2"),
    ],
)
def test_a_file_that_would_lose_something_is_left_alone(remora, client, name, before, words):
    path = remora.write(before, name)
    done = remora.run("client", client, "--write", "--server", "mock", expect=1)
    assert words in done.stderr and "hunter2" not in done.stderr and path.read_text() == before


def test_gemini_and_opencode_get_their_own_shapes(remora):
    def entry(client):
        return json.loads(remora.run("client", client).stdout)[FILES[client][1]]["remora"]

    assert entry("gemini") == {"httpUrl": URL, "headers": {"Authorization": "Bearer ${REMORA_KEY}"}}
    headers = {"Authorization": "Bearer {env:REMORA_KEY}"}
    remote = {"type": "remote", "url": URL, "headers": headers, "oauth": False}
    assert entry("opencode") == remote
    second = written(remora, "opencode", "opencode.jsonc", '{"mcp": {"servers": {}}}')
    assert json.loads(second) == {"mcp": {"servers": {"remora": remote}}}

    remora.write({"servers": [mock() | {"env": {"A": "${WIKI_TOKEN}"}}]})
    assert entry("gemini")["env"]["WIKI_TOKEN"] == "${WIKI_TOKEN}"
    local = entry("opencode")
    assert local["type"] == "local" and local["command"][1] == "serve"


@pytest.mark.parametrize("client", ["claude-ai", "chatgpt"])
def test_a_hosted_client_gets_the_url_and_what_the_gateway_lacks(remora, client):
    done = remora.run("client", client)
    assert done.stdout == f"{URL}\n" and "oauth_server" in done.stderr
    assert "public_url" in done.stderr
    assert "has no file" in remora.run("client", client, "--write", expect=1).stderr
    remora.write(KEYED | {"oauth_server": True, "public_url": "https://mcp.example.com"})
    done = remora.run("client", client)
    assert done.stdout == "https://mcp.example.com/mcp\n" and "public_url" not in done.stderr
    remora.write({"servers": []})
    assert "transport: http" in remora.run("client", client, expect=1).stderr


@pytest.mark.parametrize("settings", [{"oidc": OIDC}, {"oauth_server": True}])
def test_a_client_that_can_sign_in_gets_no_key_but_the_command(remora, settings):
    remora.run("client", "claude-code", "--write")
    remora.write(KEYED | settings)
    for client, login in [("claude-code", "claude mcp login"), ("codex", "codex mcp login")]:
        done = remora.run("client", client)
        assert "REMORA_KEY" not in done.stdout + done.stderr and f"{login} remora" in done.stderr
    remora.run("client", "claude-code", "--write")
    assert "Authorization" not in (remora.folder / ".mcp.json").read_text()


def test_a_url_can_be_one_to_sign_in_at(remora):
    assert "REMORA_KEY" not in remora.run("client", "codex", "--url", URL, "--sign-in").stdout


def test_cursors_set_up_says_how_long_a_tools_name_may_be(remora):
    assert "more than 54 characters" in remora.run("client", "cursor").stderr
    assert "more than 56 characters" in remora.run("client", "cursor", "--server", "mock").stderr


def test_a_gateway_on_every_address_prints_one_that_a_client_can_use(remora, namespace):
    remora.serve(KEYED | {"listen": "0.0.0.0:8090", "oidc": OIDC}, listen=None)
    assert eventually(lambda: f"remora {URL}\n" in remora.log)
    assert URL in remora.run("client", "cursor").stdout
