"""/mcp/_search: the same access behind a few tools."""

import json

import pytest

from harness import ERAS, LEGACY_BIN, MODERN, REVISIONS, eventually, text
from harness.client import RpcError
from harness.gitea import Gitea
from harness.peers import Journal, RemoteMock, local, mock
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
    tool("read_meter", "Gives the gas used.") | {"annotations": {"readOnlyHint": True}},
    tool("turn_off", "Switches a lamp."),
    tool("turn_on", "Switches a lamp."),
    tool("delete_repo", "Gets rid of one."),
    tool("create_repo", "Makes one."),
    tool("who_am_i", "Names the caller."),
    tool("tianqi", "查询天气预报"),
    tool("watch_clip", "Plays from YouTube."),
    tool("share_work", "Pushes to github."),
    tool("read_env", "Gives a variable."),
    tool("help", "Explains the others."),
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
    denied = ["home/unlock_*", "home/read_*", unless_urgent]
    users = [user("ada"), user("kid", allow=["home/*"], deny=denied), user("nobody", allow=[])]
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
def test_a_few_tools_find_and_call_the_rest(connect, revision):
    client = connect(revision=revision)
    assert client.names() == ["search_tools", "call_tool", "call_read_tool"]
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
        ("fetching accounts", "getUserProfile"),
        ("what is the weather going to be", "forecast"),
        ("remove a repository", "delete_repo"),
        ("new repository", "create_repo"),
        ("turn the lamp on", "turn_on"),
        ("turn the lamp off", "turn_off"),
        ("who am I", "who_am_i"),
        ("明天的天气", "tianqi"),
        ("youtube", "watch_clip"),
        ("GitHub", "share_work"),
        ("environment", "read_env"),
        ("help", "help"),
        ("home__filler_7", "filler_7"),
    ],
)
def test_names_descriptions_and_parameters_are_searched(connect, query, best):
    assert found(connect(), query)[0] == best


def test_an_exact_name_comes_first_with_or_without_its_prefix(remora):
    tools = [tool("sync", "Runs a job."), tool("sync_sync", "Syncs, and syncs.", sync="Sync")]
    client = remora.serve({"servers": [mock("home", tools=tools)]}).http("/mcp/_search")
    assert found(client, "syncing") == ["sync_sync", "sync"]
    assert found(client, "sync") == found(client, "home__sync") == ["sync", "sync_sync"]


def test_a_number_or_an_object_may_come_as_its_json_text(connect):
    client = connect("kid")
    assert len(found(client, "filler", limit="3")) == 3
    seen = client.ask("call_tool", name="home__forecast", arguments='{\n  "postCode": "1"\n}')
    assert json.loads(seen)["arguments"] == {"postCode": "1"}
    urgent = {"name": "home__close_issue", "arguments": '{"urgent": true}'}
    assert client.start_call("call_tool", urgent).is_denied()


def test_results_are_limited(connect):
    client = connect()
    assert len(found(client, "filler", limit=3)) == 3
    assert 3 < len(found(client, "filler")) < 100
    assert found(client, "zeppelin") == found(client, "is the zeppelin on") == []
    assert found(client, "filler", limit=2, offset=3) == found(client, "filler")[3:]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("search_tools", {}),
        ("search_tools", {"query": 7}),
        ("search_tools", {"query": "a", "server": 7}),
        ("search_tools", {"query": "a", "offset": -1}),
        ("search_tools", {"query": "a", "limit": 0}),
        ("call_read_tool", {}),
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


def description(client):
    return client.list()[0]["description"]


def test_a_search_can_keep_to_one_server(connect):
    client = connect()
    assert found(client, "ping weather", server="home") == ["forecast"]
    assert found(client, "ping weather", server="tools") == ["ping"]
    assert len(found(client, "ping weather", server="")) == 2


def test_an_empty_query_reaches_every_tool_of_a_server_that_the_caller_may_use(gateway, connect):
    client, names, offset = connect("kid"), [], 0
    while offset is not None:
        page = json.loads(client.ask("search_tools", query="", server="home", offset=offset))
        names += [tool["name"] for tool in page["tools"]]
        offset = page.get("next_offset")
    assert names == gateway.http(key=key_of("kid")).names()
    assert page["total"] == len(names) > 100
    assert found(client, "*", server="home") == found(client, "", server="home")
    assert found(client, " ", server="home", offset=2**64 - 1) == []
    assert len(json.loads(client.ask("search_tools", server="home", limit=99))["tools"]) == 50


@pytest.mark.parametrize("query", ["", "pears"])
def test_a_page_has_the_whole_definitions_that_fit_the_cap(remora, query):
    tools = [tool(f"tree_{number}", "Pears. " + "x" * 800) for number in range(5)]
    tools[2]["description"] += "x" * 3000
    remora.serve({"servers": [mock("home", tools=tools)], "limits": {"result_size": "2KiB"}})
    client, pages, offset = remora.http("/mcp/_search"), [], 0
    while offset is not None:
        answer = client.ask("search_tools", query=query, server="home", offset=offset)
        page = json.loads(answer)
        pages.append([tool["description"] for tool in page["tools"]])
        assert len(answer) <= 2048 or len(page["tools"]) == 1
        offset = page.get("next_offset")
    descriptions = [tool["description"] for tool in tools]
    assert pages == [descriptions[:2], descriptions[2:3], descriptions[3:]]


def test_a_page_that_memory_has_no_room_for_is_refused(remora, remote_mock):
    backend = remote_mock()
    tools = [backend.tool(f"tree_{it}") | {"description": "x" * 2**16} for it in range(10)]
    remora.serve({"tools": tools, "limits": {"memory": "1MiB"}})
    client = remora.http("/mcp/_search")
    refused = client.call("search_tools", {"query": "", "server": "tools"})
    assert refused["isError"] and "limits.memory" in text(refused)
    assert found(client, "", server="tools", limit=1) == ["tree_0"]


def test_a_caller_learns_only_of_their_own_servers(connect):
    kid = connect("kid")
    assert description(connect()).endswith("Servers: home, tools.")
    assert description(kid).endswith("Servers: home.")
    assert description(connect("nobody")).endswith("Servers: none.")
    assert json.loads(kid.ask("search_tools", query="")) == {"tools": [], "servers": ["home"]}

    def refusal(server, query):
        result = kid.call("search_tools", {"query": query, "server": server})
        assert result["isError"]
        return text(result).replace(f"`{server}`", "NAME")

    assert refusal("tools", "ping") == refusal("tools", "") == refusal("nothing", "ping")
    assert "the servers are: home" in refusal("nothing", "")


def test_tools_that_a_caller_may_not_use_do_not_change_the_order(remora):
    seen = [tool("one", "Pears."), tool("two", "Plums."), tool("three", "Figs.")]
    hidden = [tool(f"secret_{number}", "Pears.") for number in range(20)]
    users = [user("ada"), user("kid", deny=["mock/secret_*"])]
    remora.serve({"servers": [mock(tools=seen + hidden)], "users": users})
    ada, kid = (remora.http("/mcp/_search", key=key_of(name)) for name in ("ada", "kid"))
    assert found(ada, "pears plums")[0] == "mock__two"
    assert found(kid, "pears plums") == ["mock__one", "mock__two"]


@pytest.mark.parametrize("revision", ERAS)
def test_clients_are_told_when_their_servers_change(remora, remote_mock, revision):
    backend = remote_mock()

    def config(*servers):
        return {"tools": [backend.tool(f"of_{name}") | {"server": name} for name in servers]}

    client = remora.serve(config("attic")).http("/mcp/_search", revision)
    client.listen()
    many = [f"room-{number:03}" for number in range(300)]
    remora.reload(config("attic", *many))
    eventually(lambda: client.notes("tools/list_changed"))
    assert "Servers: attic, room-000, " in description(client)
    assert " more, " in description(client) and len(description(client)) <= 1024
    assert json.loads(client.ask("search_tools", query=""))["servers"] == ["attic", *many]


def test_call_read_tool_runs_read_only_tools_alone(gateway, connect):
    client, seen = connect(), gateway.seen.from_now()
    hints = {it["name"]: it.get("annotations", {}).get("readOnlyHint") for it in client.list()}
    assert hints == {"search_tools": True, "call_tool": None, "call_read_tool": True}
    refused = client.call("call_read_tool", {"name": "home__unlock_door"})
    assert refused["isError"] and "run it with call_tool" in text(refused)
    for name in ("home__unlock_door", "home__read_meter"):
        with pytest.raises(RpcError, match="Unknown tool"):
            connect("kid").call("call_read_tool", {"name": name})
    assert "/api/ping" in client.ask("call_read_tool", name="ping")
    client.ask("call_read_tool", name="home__read_meter")
    assert seen.calls() == ["read_meter"]


def test_an_operation_is_found_by_its_tags_path_method_and_choices(remora, closed_port):
    colour = {"name": "c", "in": "query", "schema": {"type": "string", "enum": ["teal"]}}
    paths = {
        "/kennels": {
            "get": {"operationId": "one", "summary": "First.", "tags": ["animals"]},
            "patch": {"operationId": "two", "summary": "Second.", "parameters": [colour]},
        }
    }
    remora.write(json.dumps({"openapi": "3.0.3", "paths": paths}), "api.json")
    server = {"name": "home", "type": "openapi", "spec": "./api.json", "url": closed_port.url}
    client = remora.serve({"servers": [server]}).http("/mcp/_search")
    assert found(client, "animal") == ["one"]
    assert found(client, "update a kennel") == ["two", "one"]
    assert found(client, "teal") == ["two"]


def test_plain_queries_find_the_tools_of_real_servers(remora, tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as gitea:
        clock = local("clock", [LEGACY_BIN / "mcp-server-time"])
        remora.serve({"servers": [gitea.server(), clock]})
        for server in ("gitea", "clock"):
            remora.wait_for(server)
        client = remora.http("/mcp/_search")
        for query, wanted in [
            ("close an issue", "gitea__issueEditIssue"),
            ("what time is it in Tokyo", "clock__get_current_time"),
            ("remove a branch", "gitea__repoDeleteBranch"),
            ("open a new issue", "gitea__issueCreateIssue"),
            ("list PRs", "gitea__repoListPullRequests"),
            ("list webhooks of a repository", "gitea__repoListHooks"),
            ("merge a PR", "gitea__repoMergePullRequest"),
        ]:
            assert wanted in found(client, query), query
