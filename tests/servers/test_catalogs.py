"""What servers offer: fetched whole, remembered, merged at /mcp and shaped by the file."""

import re

import pytest

from harness import ERAS, MODERN, eventually
from harness.peers import RemoteMock, inspect, mock

TEN = [f"tool{number}" for number in range(10)]
PAGINGS = ["well", "stuck", "overlap", "endless", "empty_cursor"]
LONG = ["x" * 59 + "a", "x" * 59 + "b"]
ISSUE = {
    "name": "issue_write",
    "description": "Writes.",
    "inputSchema": {
        "type": "object",
        "properties": {"owner": {"type": "string"}, "title": {"type": "string"}},
        "required": ["owner", "title"],
    },
    "annotations": {"title": "Write", "readOnlyHint": True},
}
SHAPE = {
    "expose": ["*issue*", "get_*"],
    "hide": ["get_secret*"],
    "prefix": "gh_",
    "overrides": {
        "issue_write": {
            "name": "write_issue",
            "description": "Files a chore.",
            "annotations": {"read_only": False, "destructive": True},
            "fixed_args": {"owner": "home"},
        }
    },
}


@pytest.fixture(scope="module")
def served(module_remora):
    def offering(name, **options):
        notes = {"resources": [f"{name}://note"], "templates": [f"{name}://pages/{{number}}"]}
        return mock(name, instructions=f"Ask {name} nicely.", **notes, **options)

    either = {"name": "either", "inputSchema": {"type": "object", "anyOf": [{"required": ["a"]}]}}
    with RemoteMock() as backend:
        servers = [
            offering("left", tools=["inspect", *LONG, "a.b/c d", either]),
            offering("right", tools=["inspect", *LONG], revision=MODERN),
            offering("github", tools=[ISSUE, "get_me", "get_secrets", "delete_repo"]) | SHAPE,
            offering("bare", tools=["taken", "free"], prompts=[]) | {"prefix": ""},
        ]
        module_remora.serve({"servers": servers, "tools": [backend.tool("taken")]})
        for server in servers:
            module_remora.wait_for(server["name"])
        yield module_remora


@pytest.fixture(params=ERAS)
def client(request, gateway):
    return gateway.http("/mcp", request.param)


def test_every_entry_is_listed_once_however_the_server_pages(remora):
    offer = {"tools": TEN, "prompts": TEN, "page_size": 3}
    remora.serve({"servers": [mock(f"s{n}", paging=way, **offer) for n, way in enumerate(PAGINGS)]})
    for number, paging in enumerate(PAGINGS):
        remora.wait_for(f"s{number}")
        client = remora.http(f"/mcp/s{number}")
        assert client.names() == client.names("prompts") == TEN, paging


def test_an_entry_that_is_unusable_costs_only_itself(remora):
    tools = ["good", {"description": "No name"}, {"name": 7}, 42, {"name": "schemaless"}]
    remora.serve({"servers": [mock(tools=tools)]}).wait_for("mock")
    assert remora.http("/mcp/mock").names()[0] == "good"
    assert remora.server("mock")["warnings"]


def test_a_list_that_fails_does_not_take_the_others_with_it(remora, remote_mock):
    def no_templates(message):
        if message.get("method") in ("resources/templates/list", "prompts/list"):
            error = {"code": -32601, "message": "Method not found"}
            return 200, {"jsonrpc": "2.0", "id": message["id"], "error": error}
        return None

    remora.serve({"servers": [remote_mock(intercept=no_templates).entry()]}).wait_for("mock")
    client = remora.http("/mcp/mock")
    assert "echo" in client.names()
    assert (len(client.list("resources")), client.list("resources/templates")) == (2, [])


def test_lists_are_answered_without_asking_the_server_and_outlive_a_restart(remora, gate, journal):
    gate.open()
    remora.serve({"servers": [mock(hold=gate, journal=journal)]}).wait_for("mock")
    kinds = ("tools", "prompts", "resources", "resources/templates")
    client = remora.http()
    before = [client.list(kind) for kind in kinds]
    assert all(before)
    assert len(journal.events("tools/list")) == 1
    gate.path.unlink()
    remora.restart()
    assert [client.list(kind) for kind in kinds] == before
    assert remora.server("mock")["state"] == "starting"


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_each_list_follows_the_servers_announcement(remora, remote_mock, revision, transport):
    entry = (
        mock(revision=revision) if transport == "stdio" else remote_mock(revision=revision).entry()
    )
    remora.serve({"servers": [entry]}).wait_for("mock")
    client = remora.http()
    client.listen()
    for kind, entries, listed in [
        ("prompts", ["bye"], ["mock__bye"]),
        ("resources", [{"uri": "mock://new", "name": "new"}], ["new"]),
        ("tools", ["announce"], ["mock__announce"]),
    ]:
        client.ask("mock__announce", method=f"{kind}/list_changed", **{kind: entries})
        eventually(lambda kind=kind: client.notes(f"{kind}/list_changed"))
        assert client.names(kind) == listed


def test_each_name_and_uri_reaches_its_own_server(client):
    left, right = (inspect(client, f"{name}__inspect") for name in ("left", "right"))
    assert left["name"] == right["name"] == "inspect"
    assert left["pid"] != right["pid"]
    assert client.names("prompts") == ["left__hello", "right__hello", "gh_hello"]
    prompt = client.request("prompts/get", {"name": "right__hello"})
    assert prompt["messages"][0]["content"]["text"] == "hello"
    ref = {"type": "ref/prompt", "name": "left__hello"}
    params = {"ref": ref, "argument": {"name": "a", "value": ""}}
    assert client.request("completion/complete", params)["completion"]["values"] == ["hello"]
    assert "right://note" in [resource["uri"] for resource in client.list("resources")]
    for uri in ("left://note", "right://pages/7"):
        assert uri in client.request("resources/read", {"uri": uri})["contents"][0]["text"]


def test_instructions_are_gathered(client):
    instructions = client.describe()["instructions"]
    assert "Ask left nicely." in instructions
    assert "Ask right nicely." in instructions


def test_long_and_odd_names_become_distinct_safe_ones_that_work(gateway, client):
    names = client.names()
    assert len(set(names)) == len(names)
    assert all(re.fullmatch("[A-Za-z0-9_-]{1,64}", name) for name in names), names
    reached = [inspect(client, name) for name in names if "xxx" in name]
    assert [seen["name"] for seen in reached] == LONG * 2
    assert len({seen["pid"] for seen in reached}) == 2
    assert set(LONG) | {"a.b/c d"} <= set(gateway.http("/mcp/left").names())


def test_a_shortened_name_does_not_depend_on_its_neighbours(gateway, remora):
    remora.serve({"servers": [mock("right", tools=LONG[1:])]}).wait_for("right")
    [name] = remora.http().names()
    assert inspect(gateway.http(), name)["name"] == LONG[1]


def test_a_schema_that_breaks_some_clients_is_flagged(gateway):
    assert any("either" in line and "anyOf" in line for line in gateway.server("left")["warnings"])


def test_a_clash_withholds_the_discovered_tool_and_is_reported(gateway, client):
    assert client.names().count("taken") == 1
    assert "/api/taken" in client.ask("taken")
    assert inspect(client, "free")["name"] == "free"
    assert inspect(gateway.http("/mcp/bare"), "taken")["name"] == "taken"
    assert "taken" in str(gateway.server("bare")["warnings"])


@pytest.mark.parametrize(("path", "prefix"), [("/mcp", "gh_"), ("/mcp/github", "")])
def test_what_is_not_exposed_can_be_neither_listed_nor_called(gateway, path, prefix):
    client = gateway.http(path)
    names = [name for name in client.names() if name.startswith(prefix)]
    assert names == [prefix + "write_issue", prefix + "get_me"]
    for name in ("get_secrets", "get_secret_unlisted", "delete_repo", "issue_write", "echo"):
        assert client.start_call(prefix + name).error().code == -32602


def test_an_override_changes_the_definition_and_fixes_arguments(client):
    [tool] = [tool for tool in client.list() if tool["name"] == "gh_write_issue"]
    assert tool["description"] == "Files a chore."
    assert tool["annotations"] == {"title": "Write", "readOnlyHint": False, "destructiveHint": True}
    assert list(tool["inputSchema"]["properties"]) == tool["inputSchema"]["required"] == ["title"]
    for extra in ({}, {"owner": "someone else"}):
        seen = inspect(client, "gh_write_issue", title="Dishes", **extra)
        assert seen["name"] == "issue_write"
        assert seen["arguments"] == {"title": "Dishes", "owner": "home"}
        assert "someone else" not in seen["raw"]


@pytest.mark.parametrize("revision", ERAS)
def test_neither_the_handshake_nor_a_remembered_list_waits_for_a_slow_server(
    remora, gate, revision
):
    config = {"servers": [mock("slow", hold=gate, tools=["echo"])], "log": {"level": "debug"}}
    remora.serve(config)
    assert "tools" in remora.http("/mcp", revision).describe()["capabilities"]
    # A first list waits only in the server's first seconds, which the handshake must not use up.
    listing = remora.http("/mcp", revision).start("tools/list")
    gate.open()
    assert [tool["name"] for tool in listing.result()["tools"]] == ["slow__echo"]

    gate.path.unlink()
    remora.restart()
    assert remora.http("/mcp", revision).names() == ["slow__echo"]
    remora.daemon.stop()
    assert "waiting for a catalog" not in remora.log
