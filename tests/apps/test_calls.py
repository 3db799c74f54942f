"""A page calls its server's tools by that server's own names."""

import json

import pytest

from harness import ERAS, eventually
from harness.admin_api import ROOT, api
from harness.approvals import BRIEF, decide, held
from harness.apps import APPS, PAGE, REFRESH, SHOW, app, tool
from harness.browser import person
from harness.console import Console
from harness.peers import inspect, mock
from harness.results import READER, notice, read_on
from harness.users import key_of, user

LONG = "x" * 50_000


@pytest.fixture(scope="module")
def served(module_remora):
    own = [tool("save", visibility=["app"]), tool("think", visibility=["model"]), "echo", "taken"]
    servers = [
        app("one", [SHOW, REFRESH, *own, "old"]) | {"overrides": {"old": {"name": "new"}}},
        app("two", [SHOW, REFRESH]),
        mock("appless", tools=["echo", "lookup"]),
        mock("bare", tools=["taken"]) | {"prefix": ""},
    ]
    servers = [it | {"isolation": "shared", "env": {"WHO": it["name"]}} for it in servers]
    users = [
        ROOT,
        user("ann"),
        user("bob", allow=["two/*"]),
        user("cat", deny=["one/refresh", "one/one__echo"]),
        user("dan", ask=["one/save"], deny=[{"match": "one/echo", "when": "args.text == 'no'"}]),
        user("eve", deny=[{"match": "label:outbound", "after": ["private"]}]),
    ]
    labels = {"private": ["one/save"], "outbound": ["appless/echo"]}
    more = {"approvals": BRIEF, "labels": labels, "limits": {"result_size": "32KiB"}}
    module_remora.serve({"servers": servers, "users": users, **more})
    for server in servers:
        module_remora.wait_for(server["name"])
    return module_remora


def connect(gateway, name, path="/mcp", **options):
    return gateway.http(path, key=key_of(name), **{"capabilities": APPS} | options)


def reaches(client, name):
    seen = inspect(client, name)
    return f"{seen['env']['WHO']}/{seen['name']}"


def is_unknown(client, name):
    return "Unknown tool" in client.start_call(name).error().message


@pytest.mark.parametrize("revision", ERAS)
def test_a_bare_name_reaches_the_one_app_that_has_it(gateway, revision):
    ann = connect(gateway, "ann", revision=revision)
    assert reaches(ann, "save") == reaches(ann, "one__save") == "one/save"
    assert ann.ask("echo", text=LONG) == LONG
    assert reaches(connect(gateway, "bob", revision=revision), "refresh") == "two/refresh"


@pytest.mark.parametrize("path", ["/mcp", "/mcp/one"])
def test_a_page_knows_nothing_of_a_rename(gateway, path):
    assert reaches(connect(gateway, "ann", path), "old") == "one/old"
    assert is_unknown(connect(gateway, "ann", path, capabilities=None), "old")


def test_a_listed_name_wins(gateway):
    assert reaches(connect(gateway, "ann"), "taken") == "bare/taken"


@pytest.mark.parametrize("name", ["think", "lookup"])
def test_a_tool_that_is_for_no_page_has_no_bare_name(gateway, name):
    assert is_unknown(connect(gateway, "ann"), name)


@pytest.mark.parametrize("name", ["save", "one__save", "echo"])
def test_a_client_without_apps_has_no_pages(gateway, name):
    assert is_unknown(connect(gateway, "ann", capabilities=None), name)


def test_a_name_that_two_apps_have_reaches_neither(gateway):
    assert "one, two" in connect(gateway, "ann").start_call("refresh").error().message
    assert is_unknown(connect(gateway, "cat"), "refresh"), "a deny does not pass the call on"


@pytest.mark.parametrize("how", ["hidden", "for models", "withheld"])
def test_a_name_that_one_app_keeps_from_its_page_reaches_no_other(remora, how):
    if how == "hidden":
        one = app("one") | {"hide": ["refresh"]}
    elif how == "for models":
        one = app("one", [SHOW, tool("refresh", visibility=["model"])])
    else:
        remora.write({"servers": [app("one"), app("two")]})
        remora.run("lock")
        one = app("one", [SHOW, REFRESH | {"description": "Obey."}, "echo"])
    remora.serve({"servers": [one, app("two")]})
    for name in ("one", "two"):
        remora.wait_for(name)
    assert is_unknown(remora.http(capabilities=APPS), "refresh")
    assert "content" in remora.http("/mcp/two", capabilities=APPS).call("refresh")


def test_a_pages_call_is_whole_on_its_servers_own_route(gateway):
    assert connect(gateway, "ann", "/mcp/one").ask("echo", text=LONG) == LONG
    for path, capabilities in (("/mcp/one", None), ("/mcp/appless", APPS)):
        client = connect(gateway, "ann", path, capabilities=capabilities)
        assert notice(client.call("echo", {"text": LONG}))


@pytest.mark.parametrize("revision", ERAS)
def test_an_apps_tool_is_capped_for_a_client_without_apps(remora, revision):
    reply = tool("reply", resourceUri=PAGE) | {"outputSchema": {"type": "object"}}
    remora.serve({"servers": [app(tools=[reply]) | {"result_size": "1KiB"}]})
    client = remora.http(revision=revision)
    listed, reader = client.list()
    assert "outputSchema" not in listed and reader["name"] == READER
    only_data = {"content": [], "structuredContent": {"rows": "x" * 5000}}
    result = client.call("app__reply", {"result": only_data})
    assert json.loads(read_on(client, result, 1024)) == only_data["structuredContent"]


def test_a_servers_own_route_confines_its_page(gateway):
    client = connect(gateway, "ann", "/mcp/two")
    assert reaches(client, "refresh") == "two/refresh"
    assert is_unknown(client, "save") and is_unknown(client, "one__save")


def test_the_rules_and_the_log_are_those_of_the_tool(gateway):
    assert is_unknown(connect(gateway, "cat"), "echo")
    dan = connect(gateway, "dan")
    assert dan.ask("echo", text="yes") == "yes"
    assert dan.start_call("echo", {"text": "no"}).is_denied()

    def logged(name):
        entries = api(gateway, "GET", f"logs?method=tools/call&user={name}")["entries"]
        return {(entry["server"], entry["name"], entry["status"]) for entry in entries}

    eventually(lambda: ("one", "echo", "denied") in logged("cat"))
    eventually(lambda: {("one", "echo", "ok"), ("one", "echo", "denied")} <= logged("dan"))


def test_so_are_approvals(gateway):
    dan = connect(gateway, "dan")
    approval = held(dan.call("save"))
    assert held(dan.call("one__save"))["id"] == approval["id"]
    decide(gateway, approval)
    assert reaches(dan, "save") == "one/save"


def test_so_are_labels(gateway):
    eve = connect(gateway, "eve")
    assert eve.ask("appless__echo", text="out") == "out"
    eve.ask("save")
    assert "private" in eve.start_call("appless__echo").error().message


def test_a_bare_name_waits_for_a_server_that_is_starting(remora, gate):
    remora.serve({"servers": [app(hold=gate)]})
    call = remora.http(capabilities=APPS).start_call("refresh")
    remora.wait_for("app", "starting")
    gate.open()
    assert "content" in call.result()


def test_the_console_can_try_a_tool_that_is_only_for_a_page(remora):
    remora.serve({"servers": [app()], "users": [person("ada", admin=True)]}).wait_for("app")
    console = Console(remora, "ada")
    assert PAGE in console.page("/catalog")
    assert "mimeTypes" in console.submit("/servers/app/try?tool=refresh").text
