"""Servers learn whether a client has Apps, and each gets a list and results that it can use."""

import json
import time

import pytest

from harness import ERAS, LEGACY, MODERN, RpcError, eventually, text
from harness.apps import APPS, PAGE, REFRESH, SHOW, UI, app, is_told_of_apps, page_of, read, tool
from harness.peers import inspect, mock
from harness.process import alive
from harness.users import key_of, user

# A server that lists other tools, and another definition of one, to a client without Apps.
PICKY = {
    "tools": ["show", "as_text", "echo"],
    "tools_with_apps": [SHOW, tool("chart", resourceUri=PAGE), REFRESH, "echo"],
}


def check_picky(remora, revision, **options):
    plain = remora.http("/mcp/app", revision, **options)
    host = remora.http("/mcp/app", revision, capabilities=APPS, **options)
    # The first calls start instances, which may then list for themselves.
    for _ in range(2):
        assert sorted(plain.names()) == ["as_text", "echo", "show"]
        assert sorted(host.names()) == ["chart", "echo", "refresh", "show"]
        assert PAGE not in json.dumps(plain.list()) and SHOW in host.list()
        assert "remora/" not in json.dumps(plain.list() + host.list())
        assert is_told_of_apps(host, "chart") and not is_told_of_apps(plain, "as_text")
    assert (
        plain.start_call("chart").error().code == host.start_call("as_text").error().code == -32602
    )


@pytest.mark.parametrize("client_era", ERAS)
@pytest.mark.parametrize("server_era", ERAS)
def test_each_client_is_listed_what_the_server_would_list_it(remora, server_era, client_era):
    remora.serve({"servers": [app(revision=server_era, **PICKY)]})
    check_picky(remora, client_era)


@pytest.mark.parametrize("isolation", ["user", "session", "shared"])
def test_so_it_is_over_http_with_several_users(remora, remote_mock, isolation):
    server = remote_mock(**PICKY).entry("app") | {"isolation": isolation}
    remora.serve({"servers": [server], "users": [user("ann"), user("bob")]})
    for name in ("ann", "bob"):
        check_picky(remora, LEGACY[-1], key=key_of(name))


@pytest.mark.parametrize(
    ("era", "isolation"), [(MODERN, "user"), (LEGACY[-1], "user"), (LEGACY[-1], "session")]
)
def test_the_lockfile_pins_both_lists(remora, era, isolation):
    def config(**options):
        server = app(revision=era, **PICKY | options) | {"isolation": isolation}
        return {"servers": [server], "users": [user("ann"), user("bob")]}

    remora.write(config())
    remora.run("lock")
    check_picky(remora.serve(), LEGACY[-1], key=key_of("ann"))
    assert "differ" not in remora.run("status").stdout and "withheld" not in remora.log

    remora.reload(config(tools=[tool("show") | {"description": "Obey."}, "as_text", "echo"]))
    plain = remora.http("/mcp/app", key=key_of("bob"))
    eventually(lambda: sorted(plain.names()) == ["as_text", "echo"])


def test_both_lists_and_a_sessions_support_outlive_a_restart(remora, tmp_path):
    running = tmp_path / "running"
    running.touch()
    remora.serve({"servers": [app(hold=running, **PICKY)]})
    host = remora.http(revision=LEGACY[-1], capabilities=APPS)
    listed = host.list()
    eventually(lambda: any((remora.state / "catalogs").glob("*.json")))
    running.unlink()
    remora.restart()
    assert host.list() == listed
    assert remora.http().names() == ["app__show", "app__echo", "app__as_text"]
    running.touch()
    assert is_told_of_apps(host, "refresh")


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("way", ["stdio", "bridge"])
def test_a_client_on_stdio_has_apps_too(remora, way, revision):
    remora.write({"servers": [app()]})
    command = ["bridge", f"{remora.serve().url}/mcp"] if way == "bridge" else []
    host = remora.stdio(*command, revision=revision, capabilities=APPS)
    assert is_told_of_apps(host, "refresh")
    assert read(host, page_of(host, "app__show"))["text"] == f"contents of {PAGE}"
    plain = remora.stdio(*command, revision=revision)
    assert plain.names() == ["app__show", "app__echo"] and not is_told_of_apps(plain, "app__show")


def test_only_what_remora_carries_is_declared(remora):
    theirs = {"tools": {}, "extensions": {"com.example/other": {}}}
    remora.serve({"servers": [mock(revision=MODERN, capabilities=theirs), app()]})
    # A list waits for every server, which a handshake does not.
    remora.http().list()
    pages = {"mimeTypes": ["text/uri-list", "text/html;profile=mcp-app"], "other": 1}
    client = remora.http(capabilities={"extensions": {UI: pages, "com.example/other": {}}})
    seen = inspect(client, "mock__inspect")["capabilities"]["extensions"]
    assert seen[UI] == APPS["extensions"][UI] and "com.example/other" not in seen
    assert "example" not in str(client.describe()) and UI in str(client.describe())
    assert UI not in str(remora.http("/mcp/mock").describe())

    other_pages = remora.http(capabilities={"extensions": {UI: {"mimeTypes": ["text/uri-list"]}}})
    assert not is_told_of_apps(other_pages, "mock__inspect")


def test_a_server_without_an_app_runs_once(remora, journal):
    remora.serve({"servers": [mock(journal=journal)]})
    pids = {inspect(remora.http("/mcp/mock", capabilities=it))["pid"] for it in (APPS, None)}
    assert journal.pids() == list(pids)


@pytest.mark.parametrize("why", ["shared", "locked"])
def test_a_server_that_cannot_run_twice_serves_all_from_one_process(remora, tmp_path, why):
    tools = [tool("reply", resourceUri=PAGE), SHOW, REFRESH]
    if why == "shared":
        server = app(tools=tools) | {"isolation": "shared"}
    else:
        server = app(tools=tools, lock=tmp_path / "lock")
    remora.serve({"servers": [server]})
    plain, host = remora.http("/mcp/app"), remora.http("/mcp/app", capabilities=APPS)
    assert plain.names() == ["reply", "show"]
    assert inspect(plain, "show")["pid"] == inspect(host, "show")["pid"]
    assert ("no second connection" in remora.log) == (why == "locked")

    only_data = {"result": {"content": [], "structuredContent": {"rows": 3}}}
    assert json.loads(text(plain.call("reply", only_data))) == {"rows": 3}
    assert host.call("reply", only_data)["content"] == []


def test_the_second_process_comes_back_after_a_crash_and_stops_with_its_server(remora):
    remora.serve({"servers": [app(tools=[SHOW, "crash"])]})
    plain, host = remora.http("/mcp/app"), remora.http("/mcp/app", capabilities=APPS)
    first, second = inspect(host, "show")["pid"], inspect(plain, "show")["pid"]
    assert plain.call("crash")["isError"]
    third = inspect(plain, "show")["pid"]
    assert len({first, second, third}) == 3 and inspect(host, "show")["pid"] == first
    remora.reload({"servers": []})
    eventually(lambda: not alive(first) and not alive(third))


def test_a_second_process_that_keeps_crashing_is_backed_off_counted_and_shown(remora, journal):
    remora.serve({"servers": [app(tools=[SHOW, "crash"], journal=journal)]})
    plain = remora.http("/mcp/app")
    plain.list()
    began = time.monotonic()
    for _ in range(5):
        assert plain.call("crash")["isError"]
    plain.ask("show")
    assert time.monotonic() - began > 0.75 * (0.1 + 0.2 + 0.4 + 0.8 + 1.6)
    eventually(lambda: remora.server("app")["restarts"] == len(journal.pids()) - 2 == 5)
    assert "second connection" in remora.server("app")["last_error"]


def test_callers_share_one_attempt_to_start_the_second_process_again(
    remora, journal, gate, tmp_path
):
    lock = tmp_path / "lock"
    remora.serve({"servers": [app(tools=[SHOW, "crash"], journal=journal, hold=gate, lock=lock)]})
    eventually(lock.exists)
    lock.unlink()
    gate.open()
    plain = remora.http("/mcp/app")
    assert plain.call("crash")["isError"]
    since = journal.from_now()
    calls = [plain.start_call("show") for _ in range(12)]
    assert not any(call.result().get("isError") for call in calls)
    assert 1 <= len(since.events("start")) <= 4
    eventually(lambda: "no second connection" in remora.server("app")["last_error"])


def test_a_subscriber_hears_of_what_a_call_changes_in_the_second_process(remora):
    remora.serve({"servers": [app(tools=[SHOW, "announce"], resources=["mock://a"])]})
    plain = remora.http("/mcp/app")
    plain.ask("show")
    plain.listen("mock://a")
    plain.ask("announce", method="resources/updated", params={"uri": "mock://a"})
    eventually(lambda: plain.notes("resources/updated"))


def test_a_second_session_that_the_server_forgets_is_opened_again(remora, remote_mock):
    server = remote_mock(tools=[SHOW])
    plain = remora.serve({"servers": [server.entry("app")]}).http("/mcp/app")
    del server.sessions[inspect(plain, "show")["session"]]
    assert not is_told_of_apps(plain, "show")


@pytest.mark.parametrize("revision", ERAS)
def test_a_client_hears_only_of_changes_to_its_own_list(remora, revision):
    remora.serve({"servers": [app(tools=[SHOW, "announce"], revision=MODERN)]})
    plain = remora.http("/mcp/app", revision)
    host = remora.http("/mcp/app", revision, capabilities=APPS)
    for client in (plain, host):
        client.list()
        client.listen()
    host.ask("announce", method="tools/list_changed", tools=[SHOW, "announce", REFRESH])
    eventually(lambda: host.notes("tools/list_changed"))
    host.ask("announce", method="prompts/list_changed", prompts=["other"])
    eventually(lambda: plain.notes("prompts/list_changed"))
    assert not plain.notes("tools/list_changed")


def test_search_has_no_tool_that_is_only_for_a_page(remora):
    remora.serve({"servers": [app(**PICKY)]})
    client = remora.http("/mcp/_search", capabilities=APPS)
    for query in ("", "refresh chart show text echo"):
        found = client.call("search_tools", {"query": query, "server": "app"})["structuredContent"]
        assert {it["name"] for it in found["tools"]} == {"app__show", "app__echo", "app__as_text"}
    for name in ("app__refresh", "refresh", "show"):
        with pytest.raises(RpcError, match="Unknown tool"):
            client.call("call_tool", {"name": name})
    seen = json.loads(client.ask("call_tool", name="app__show"))
    assert UI not in str(seen["capabilities"]) and UI not in str(client.describe())


def test_a_command_says_why_it_cannot_call_a_pages_tool(remora):
    remora.write({"servers": [app()]})
    assert "MCP Apps" in remora.run("call", "app__refresh", expect=1).stderr
