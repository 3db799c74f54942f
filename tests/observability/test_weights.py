"""What definitions and results weigh, in the log, the statistics, the commands and the console."""

import json
import re

import pytest
from playwright.sync_api import expect

from harness import RpcError
from harness.browser import fill, follow, person
from harness.console import Console
from harness.observing import OPS, api, entries
from harness.peers import mock
from harness.users import key_of

WORDY = {"name": "wordy", "description": "é" * 2000, "inputSchema": {"type": "object"}}


def size(value):
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


@pytest.fixture(scope="module")
def served(module_remora):
    renamed = {"overrides": {"echo": {"name": "say"}}}
    servers = [mock(tools=["inspect", "echo", WORDY]) | renamed, mock("other", tools=["echo"])]
    users = [OPS, person("ann", admin=True), person("bob", allow=["mock/echo"])]
    module_remora.serve({"servers": servers, "users": users})
    client = module_remora.http(key=key_of("ann"))
    for times in (10_000, 30_000):
        client.call("mock__say", {"text": "x", "times": times})
    for _ in range(3):
        client.call("other__echo", {"text": "x"})
    module_remora.http("/mcp/mock", key=key_of("ann")).list()
    return module_remora


def test_each_request_has_the_size_of_its_result(gateway):
    larger, smaller = entries(gateway, server="mock", name="echo")
    assert larger["result_bytes"] - smaller["result_bytes"] == 20_000
    assert 10_000 < smaller["result_bytes"] == smaller["sent_bytes"] < 10_100
    assert entries(gateway, method="tools/list")[0]["sent_bytes"] > 4000
    assert re.search(r"echo [\d.]+ms 29\.3 KiB$", gateway.run("logs", "mock").stdout, re.M)

    with pytest.raises(RpcError):
        gateway.http(key=key_of("bob")).call("mock__wordy")
    assert entries(gateway, status="denied")[0]["result_bytes"] is None


def test_statistics_add_up_the_results_of_tools_alone(gateway):
    sizes = [entry["result_bytes"] for entry in entries(gateway, server="mock", name="echo")]
    for query in ({"by": "name"}, {"by": "server"}, {"by": "name", "user": "ann"}):
        groups = api(gateway, "stats", **query)["groups"]
        [group] = [it for it in groups if it["server"] == "mock" and it["results"]]
        assert (group["results"], group["max_result_bytes"]) == (2, max(sizes))
        assert group["result_bytes"] == group["sent_bytes"] == sum(sizes)


def test_the_command_weighs_definitions_and_asks_the_daemon_about_results(gateway):
    tools = {tool["name"]: tool for tool in json.loads(gateway.run("tools", "--json").stdout)}
    weights = {name: tool.pop("weight") for name, tool in tools.items()}
    assert list(tools.values()) == gateway.http(key=key_of("ann")).list()
    assert weights["mock__wordy"]["server"] == "mock" and "results" not in weights["mock__wordy"]
    assert weights["mock__wordy"]["definition_bytes"] >= size(tools["mock__wordy"]) > 4000
    assert weights["mock__say"]["results"] == 2

    done = gateway.run("tools")
    assert [line.split()[0] for line in done.stdout.splitlines()] == list(tools)
    assert re.search(r"^mock__say +\d+ B +19\.6 KiB a result", done.stdout, re.M)
    total = sum(weight["definition_bytes"] for weight in weights.values())
    assert "mock: 3 tools, " in done.stderr and "other: 1 tool, " in done.stderr
    assert re.search(rf"in all: 4 tools, .*, about {-(-total // 4)} tokens at 4 bytes", done.stderr)


def test_without_a_daemon_the_command_weighs_definitions(remora, rest_url):
    tool = {"name": "ping", "description": "Päng.", "backend": {"type": "rest", "url": rest_url}}
    remora.write({"tools": [tool]})
    [listed] = json.loads(remora.run("tools", "--json").stdout)
    weight = listed.pop("weight")
    assert weight == {"server": "tools", "definition_bytes": size(listed)}
    assert remora.run("tools").stdout == f"ping  {size(listed)} B  Päng.\n"


def test_a_result_is_weighed_before_and_after_it_is_trimmed(remora, rest_url):
    backend = {"type": "rest", "url": rest_url + "/openapi.json"}
    tools = [
        {"name": "picked", "description": "x", "select": "$.openapi", "backend": backend},
        {"name": "cut", "description": "x", "result_size": 512, "backend": backend},
    ]
    servers = [mock() | {"overrides": {"inspect": {"select": "$.pid"}}}]
    users = [OPS, person("ann", allow=["*"])]
    remora.serve({"servers": servers, "tools": tools, "users": users})
    client = remora.http(key=key_of("ann"))
    client.call("picked")
    client.call("cut")
    client.call("mock__inspect", {"padding": "x" * 2000})
    for name in ("picked", "cut", "inspect"):
        [entry] = entries(remora, name=name)
        assert entry["result_bytes"] > 2000 and entry["sent_bytes"] < 1000, name
    assert re.search(r"^picked .* KiB \(\d+ B sent\) a result", remora.run("tools").stdout, re.M)


def test_the_console_puts_the_heaviest_first(gateway, tab):
    page = tab(gateway, "ann", "/catalog")
    first = page.locator("tbody tr").first
    expect(page.get_by_text("Definitions of 4 tools")).to_be_visible()
    for column, name, weight in [
        ("Definition", "wordy", "KiB"),
        ("Average result", "say", "19.6 KiB"),
    ]:
        follow(page, column)
        expect(first).to_contain_text(name)
        expect(first).to_contain_text(weight)
    page.goto("/servers/other")
    expect(page.get_by_text("Definitions of 1 tool:")).to_be_visible()
    page.goto("/analytics?by=name")
    fill(page, show="sizes")
    expect(page.get_by_role("columnheader")).to_contain_text(["Requests", "Sent in all"])
    expect(page.get_by_role("columnheader", name="p95")).to_have_count(0)
    expect(first).to_contain_text(re.compile(r"mock/echo.*19.6 KiB\s*29.3 KiB\s*39.\d KiB", re.S))
    page.goto("/log?server=mock&name=echo")
    expect(first.locator("td.number").first).to_have_text("29.3 KiB")


def test_a_user_is_shown_only_the_weight_of_their_own_results(gateway):
    page = Console(gateway, "bob").page("/catalog")
    assert "Definitions of 1 tool:" in page and "19.6 KiB" not in page
