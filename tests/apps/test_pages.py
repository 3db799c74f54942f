"""Who may read a tool's page, and under which URI."""

import json

import pytest

from harness import ERAS, RpcError, eventually
from harness.admin_api import ROOT
from harness.apps import APPS, PAGE, SHOW, app, page_of, read, tool
from harness.peers import Journal
from harness.users import key, key_of, user

QUALIFIED = "ui://remora/two/board/Page.html"
OLDER = {
    "name": "older",
    "inputSchema": {"type": "object"},
    "_meta": {"ui/resourceUri": "ui://old"},
}
SPELLINGS = [PAGE, QUALIFIED, "UI://BOARD/x/../P%61ge.html", "ui://remora/two/board/Page.html?x"]
DENIES = {
    "own": f"two/resource:{PAGE}",
    "qualified": f"two/resource:{QUALIFIED}",
    "none": "*/resource:ui://*",
}


def can_read(client, uri):
    try:
        return bool(read(client, uri))
    except RpcError as error:
        assert error.code in (-32602, -32002)
        return False


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    return {name: Journal(tmp_path_factory.mktemp(name) / "journal") for name in ("one", "two")}


@pytest.fixture(scope="module")
def served(module_remora, journals):
    tools = [SHOW, OLDER, tool("sly", resourceUri="file:///etc/passwd"), "reply"]
    servers = [
        app("one", tools, journal=journals["one"]),
        app("two", tools, journal=journals["two"], resources=[PAGE, "ui://other"]),
        app("rival", [tool("show", resourceUri=QUALIFIED)], templates=["ui://{anything}"]),
        app("hidden", [tool("show", resourceUri="ui://hidden")]) | {"hide": ["resource:ui://hid*"]},
        app("unexposed", [tool("show", resourceUri="ui://unexposed"), "echo"]) | {"hide": ["show"]},
    ]
    tools_only = ["one/show", "two/show", "two/older", "two/sly", "hidden/show", "unexposed/echo"]
    users = [
        user("all"),
        user("ann", allow=tools_only) | {"keys": [key("ann"), key("narrow", allow=["two/sly"])]},
        user("bob", allow=["two/show"]),
        user("cat", allow=["one/show", "two/show"], deny=[f"one/resource:{PAGE}"]),
        *(user(name, allow=["two/show"], deny=[deny]) for name, deny in DENIES.items()),
    ]
    module_remora.write(
        {"servers": [it | {"isolation": "shared"} for it in servers], "users": users}
    )
    module_remora.run("lock")
    module_remora.serve()
    for server in servers:
        module_remora.wait_for(server["name"])
    return module_remora


def connect(gateway, name, path="/mcp", **options):
    return gateway.http(path, key=key_of(name), capabilities=APPS, **options)


def can_i(gateway, name, call):
    return gateway.run("can-i", name, call, expect=None)


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("server", ["one", "two"])
def test_a_tool_lets_its_page_be_read_listed_or_not(gateway, journals, server, revision):
    for path, name in [("/mcp", f"{server}__show"), (f"/mcp/{server}", "show")]:
        seen = journals[server].from_now()
        client = connect(gateway, "ann", path, revision=revision)
        uri = page_of(client, name)
        assert uri == (QUALIFIED if name == "two__show" else PAGE)
        assert read(client, uri)["uri"] == uri
        assert [params["uri"] for params in seen.params("resources/read")] == [PAGE]
    answer = can_i(gateway, "ann", f"{server}/resource:{PAGE}")
    assert answer.returncode == 0 and f"page of `{server}/show`" in answer.stdout


def test_only_a_page_that_its_server_lists_is_listed(gateway):
    assert [it["uri"] for it in connect(gateway, "ann").list("resources")] == [QUALIFIED]
    assert gateway.server("one")["resources"] == 0


def test_the_older_key_names_a_page_too(gateway):
    client = connect(gateway, "ann")
    [older] = [it for it in client.list() if it["name"] == "two__older"]
    assert read(client, older["_meta"]["ui/resourceUri"])["text"] == "contents of ui://old"


@pytest.mark.parametrize(
    ("server", "uri"),
    [
        ("two", "ui://other"),
        ("two", "file:///etc/passwd"),
        ("one", "ui://old"),
        ("hidden", "ui://hidden"),
        ("unexposed", "ui://unexposed"),
    ],
)
def test_a_tool_lets_nothing_else_be_read(gateway, server, uri):
    assert not can_read(connect(gateway, "ann", f"/mcp/{server}"), uri)
    assert not can_read(connect(gateway, "ann"), uri.replace("ui://", f"ui://remora/{server}/"))
    assert can_i(gateway, "ann", f"{server}/resource:{uri}").returncode == 1


def test_a_key_without_the_tool_lacks_its_page(gateway):
    assert not can_read(connect(gateway, "narrow"), QUALIFIED)


@pytest.mark.parametrize("name", DENIES)
def test_a_deny_wins_under_every_spelling(gateway, name):
    for path in ("/mcp", "/mcp/two"):
        client = connect(gateway, name, path)
        assert client.list() and not client.list("resources")
        assert not any(can_read(client, uri) for uri in SPELLINGS)
    for uri in (PAGE, QUALIFIED):
        assert "deny" in can_i(gateway, name, f"two/resource:{uri}").stdout


def test_a_deny_of_a_page_is_not_taken_to_match_nothing(gateway):
    validated = gateway.run("validate")
    assert "matches nothing" not in validated.stdout + validated.stderr + gateway.log


def test_a_shared_uri_leads_to_the_callers_own_page_and_never_past_a_deny(gateway, journals):
    seen = journals["two"].from_now()
    assert read(connect(gateway, "bob"), PAGE)["uri"] == PAGE
    assert not can_read(connect(gateway, "cat"), PAGE)
    assert len(seen.events("resources/read")) == 1


def test_a_server_cannot_claim_anothers_page(gateway):
    client = connect(gateway, "all")
    assert read(client, page_of(client, "rival__show"))["text"] == f"contents of {QUALIFIED}"
    assert read(client, QUALIFIED)["text"] == f"contents of {PAGE}"


def test_a_result_names_a_page_as_the_list_does(gateway):
    def result(page):
        links = [{"type": "resource_link", "name": "a", "uri": uri} for uri in (page, "mock://a")]
        embedded = {"type": "resource", "resource": {"uri": page, "text": PAGE}}
        return {"content": [*links, embedded], "_meta": {"ui": {"resourceUri": page}}}

    client = connect(gateway, "all", revision=ERAS[0])
    assert client.call("two__reply", {"result": result(PAGE)}) == result(QUALIFIED)
    assert client.call("one__reply", {"result": result(PAGE)}) == result(PAGE)


def test_a_qualified_page_is_not_subscribed_to_at_the_wrong_server(gateway):
    with pytest.raises(RpcError):
        connect(gateway, "all", revision=ERAS[0]).listen(QUALIFIED)
    connect(gateway, "all", "/mcp/two", revision=ERAS[0]).listen(PAGE)


def test_a_client_hears_when_a_pages_uri_changes(remora):
    two = app("two")
    host = remora.serve({"servers": [app("one", ["announce"]), two]}).http(capabilities=APPS)
    assert page_of(host, "two__show") == PAGE
    host.listen()
    host.ask("one__announce", method="tools/list_changed", tools=["announce", SHOW])
    eventually(lambda: host.notes("tools/list_changed"))
    assert page_of(host, "two__show") == QUALIFIED


def test_credentials_are_hidden_in_a_page_and_its_uri(remora, journal):
    token = "t0ken-0123456789abcdef"
    own = f"ui://board/{token}"
    server = app(tools=[tool("show", resourceUri=own)], journal=journal) | {"env": {"TOKEN": token}}
    remora.serve({"servers": [server], "users": [user("ann", allow=["app/show"])]})
    host = connect(remora, "ann")
    page = read(host, page_of(host, "app__show"))
    assert page["text"] == "contents of ui://board/[hidden by Remora]"
    assert token not in str(host.raw) and journal.params("resources/read")[0]["uri"] == own


def test_an_ask_on_a_page_holds_its_read(remora):
    users = [ROOT, user("ann", allow=["*/show"], ask=[DENIES["qualified"]])]
    servers = [app("one"), app("two")]
    remora.serve({"servers": servers, "users": users, "approvals": {"wait": "10ms"}})
    host = connect(remora, "ann")
    assert host.start("resources/read", {"uri": page_of(host, "two__show")}).error().code == -31428
    assert can_read(host, PAGE)


def test_a_plan_shows_the_page_that_comes_with_a_tool(remora):
    def config(*allow):
        return {"servers": [app()], "users": [user("ann", allow=allow)]}

    remora.write(config("app/echo"))
    assert "remora lock" in can_i(remora, "ann", f"app/resource:{PAGE}").stdout
    remora.run("lock")
    for name in ("remora.yaml", "remora.lock"):
        remora.write((remora.folder / name).read_text(), f"before/{name}")
    remora.write(config("app/echo", "app/show"))
    planned = remora.run("plan", "--from", "before", "--json")
    changes = {it["subject"]: it for it in json.loads(planned.stdout)["access"]}
    page = changes[f"app/resource:{PAGE}"]
    assert (page["change"], page["conditions"]) == ("gains", [])
    assert page["reason"] == "as the page of app/show"


def test_a_deny_with_a_condition_holds_for_those_whom_it_is_about(remora):
    deny = [{"match": f"app/resource:{PAGE}", "when": "user.name == 'bob'"}]
    users = [user(name, allow=["app/show"], deny=deny) for name in ("ann", "bob")]
    remora.write({"servers": [app()], "users": users})
    remora.run("lock")
    remora.serve()
    for name, is_allowed in [("ann", True), ("bob", False)]:
        assert can_read(connect(remora, name), PAGE) == is_allowed
        assert (can_i(remora, name, f"app/resource:{PAGE}").returncode == 0) == is_allowed
