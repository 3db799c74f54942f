"""/mcp/_search: the same access behind two tools."""

import json

import pytest

from harness import ERAS, MODERN, REVISIONS, eventually, text
from harness.client import RpcError
from harness.peers import Journal, RemoteMock, mock
from harness.questions import ANSWERS, FORM, accept
from harness.users import key_of, user


def tool(name, description, **properties):
    properties = {name: {"type": "string", "description": it} for name, it in properties.items()}
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": description, "inputSchema": schema}


TOOLS = [
    tool("getUserProfile", "Fetches an account."),
    tool("list_open_issues", "Shows what is left to do."),
    tool("close_issue", "Marks work as done."),
    tool("forecast", "Tells tomorrow's weather.", postCode="Where the garden is"),
    tool("unlock_door", "Opens the front door."),
    *(tool(f"filler_{number}", "Does nothing much.") for number in range(100)),
    "ask",
    "count",
    "announce",
]


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.seen = Journal(module_remora.folder / "journal")
    unless_urgent = {"match": "home/close_issue", "when": "has(args.urgent)"}
    users = [user("ada"), user("kid", allow=["home/*"], deny=["home/unlock_*", unless_urgent])]
    servers = [mock("home", revision=MODERN, tools=TOOLS, journal=module_remora.seen)]
    with RemoteMock() as backend:
        module_remora.serve({"servers": servers, "tools": [backend.tool("ping")], "users": users})
        module_remora.wait_for("home")
        yield module_remora


@pytest.fixture
def connect(gateway):
    def connect(name="ada", revision=MODERN):
        return gateway.http("/mcp/_search", revision, key=key_of(name), answers=ANSWERS)

    return connect


def search(client, query, **options):
    return json.loads(client.ask("search_tools", query=query, **options))["tools"]


def found(client, query, **options):
    return [tool["name"].removeprefix("home__") for tool in search(client, query, **options)]


@pytest.mark.parametrize("revision", REVISIONS)
def test_two_tools_find_and_call_the_rest(connect, revision):
    client = connect(revision=revision)
    assert client.names() == ["search_tools", "call_tool"]
    [definition] = search(client, "weather")
    assert definition == TOOLS[3] | {"name": "home__forecast"}
    seen = json.loads(client.ask("call_tool", name="home__forecast", arguments={"postCode": "1"}))
    assert (seen["name"], seen["arguments"]) == ("forecast", {"postCode": "1"})
    assert "/api/ping" in client.ask("call_tool", name="ping")


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("user profile", "getUserProfile"),
        ("get_user", "getUserProfile"),
        ("openIssues", "list_open_issues"),
        ("CLOSE issue", "close_issue"),
        ("post code", "forecast"),
        ("garden", "forecast"),
        ("ping", "ping"),
    ],
)
def test_names_descriptions_and_parameters_are_searched(connect, query, best):
    assert found(connect(), query)[0] == best


def test_a_number_or_an_object_may_come_as_its_json_text(connect):
    client = connect("kid")
    assert len(found(client, "filler", limit="3")) == 3
    seen = client.ask("call_tool", name="home__forecast", arguments='{\n  "postCode": "1"\n}')
    assert json.loads(seen)["arguments"] == {"postCode": "1"}
    with pytest.raises(RpcError, match="Unknown tool"):
        client.ask("call_tool", name="home__close_issue", arguments='{"urgent": true}')


def test_results_are_limited(connect):
    client = connect()
    assert len(found(client, "filler", limit=3)) == 3
    assert 3 < len(found(client, "filler")) < 100
    assert found(client, "zeppelin") == []


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("search_tools", {}),
        ("search_tools", {"query": 7}),
        ("call_tool", {}),
        ("call_tool", {"name": "ping", "arguments": [1]}),
        ("call_tool", {"name": "call_tool"}),
        ("ping", {}),
    ],
    ids=str,
)
def test_bad_arguments_fail_that_call(connect, name, arguments):
    reply = connect().start_call(name, arguments).wait().reply
    assert "error" in reply or reply["result"]["isError"]


def test_a_caller_finds_and_calls_only_what_they_may_use(gateway, connect):
    kid, seen = connect("kid"), gateway.seen.from_now()
    assert found(connect(), "door") == ["unlock_door"]
    assert found(kid, "door") == found(kid, "ping") == []

    def outcome(name, **arguments):
        reply = kid.start_call("call_tool", {"name": name, "arguments": arguments}).wait().reply
        return json.dumps(reply.get("error") or reply["result"]).replace(name, "NAME")

    assert outcome("home__unlock_door") == outcome("home__nothing")
    outcome("home__close_issue", urgent=True)
    assert seen.calls() == []
    outcome("home__close_issue")
    assert seen.calls() == ["close_issue"]


@pytest.mark.parametrize("revision", ERAS)
def test_progress_and_questions_pass_through(connect, revision):
    client = connect(revision=revision)
    client.call("call_tool", {"name": "home__count"}, progress="p")
    assert len(client.notes("progress")) == 3
    answers = client.ask("call_tool", name="home__ask", arguments={"rounds": [{"who": FORM}]})
    assert json.loads(answers) == {"who": accept("Ada")}


def test_a_call_is_logged_under_the_tools_own_name(gateway, connect):
    assert text(connect("kid").call("call_tool", {"name": "home__filler_77"}))
    eventually(lambda: "filler_77" in gateway.run("logs", "home").stdout)


def test_a_new_tool_is_found(connect):
    client = connect()
    change = {"method": "tools/list_changed", "tools": [*TOOLS, "water_plants"]}
    client.ask("call_tool", name="home__announce", arguments=change)
    eventually(lambda: found(client, "plants") == ["water_plants"])
