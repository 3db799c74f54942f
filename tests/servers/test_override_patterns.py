"""Patterns in `overrides`: their order, their fixed arguments, and who sees those."""

import json

import pytest

from harness.admin_api import ROOT, api
from harness.peers import inspect, mock
from harness.results import notice
from harness.users import key_of, user


def tool(name, *arguments, **schema):
    properties = {argument: {"type": "string"} for argument in arguments}
    schema = {"type": "object", "properties": properties, **schema}
    return {"name": name, "description": "Its own.", "inputSchema": schema}


BRANCHED = {"$ref": "#/$defs/in", "$defs": {"in": {"anyOf": [{"properties": {"owner": {}}}]}}}
TOOLS = [
    tool("issue_list", "owner", "repo", "state", required=["owner", "state"]),
    tool("issue_get", "owner", "repo"),
    tool("issue_search", "query"),
    tool("issue_branched", **BRANCHED),
    tool("other", "owner"),
]
OVERRIDES = {
    # First in the file, and still the last to apply.
    "issue_list": {"name": "issues", "fixed_args": {"repo": "own"}},
    "*": {"description": "Any.", "annotations": {"read_only": True, "open_world": False}},
    "issue_*": {"description": "An issue.", "fixed_args": {"owner": "home", "repo": "first"}},
    "*_get": {"annotations": {"read_only": False}, "fixed_args": {"repo": "second", "ownr": "x"}},
    "pull_*": {"description": "Nothing."},
}
AT_HOME = user("ann", allow=[{"match": "mock/*", "when": 'args.owner == "home"'}])
READER = user("reader", allow=[{"match": "*", "read_only": True}])
CONFIG = {
    "servers": [mock(tools=TOOLS) | {"overrides": OVERRIDES}],
    "users": [ROOT, AT_HOME, READER],
}


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.serve(CONFIG).wait_for("mock")
    return module_remora


def client_of(remora, name="root", server="mock"):
    return remora.http(f"/mcp/{server}", key=key_of(name))


def test_patterns_apply_in_order_and_a_tools_own_name_last(gateway):
    tools = {it["name"]: it for it in client_of(gateway).list()}
    descriptions = [tools[name]["description"] for name in ("issues", "issue_get", "other")]
    assert descriptions == ["An issue.", "An issue.", "Any."]
    assert tools["issue_get"]["annotations"] == {"readOnlyHint": False, "openWorldHint": False}
    schema = tools["issues"]["inputSchema"]
    assert list(schema["properties"]) == schema["required"] == ["state"]
    assert set(tools) - set(client_of(gateway, "reader").names()) == {"issue_get"}


@pytest.mark.parametrize(
    ("name", "given", "sent"),
    [
        ("issues", {"state": "open"}, {"state": "open", "owner": "home", "repo": "own"}),
        ("issue_get", {"owner": "x", "OWNER": "x"}, {"owner": "home", "repo": "second"}),
        ("issue_search", {"query": "q"}, {"query": "q"}),
        ("issue_branched", {"owner": "x"}, {"owner": "home"}),
        ("other", {"owner": "x"}, {"owner": "x"}),
    ],
)
def test_fixed_arguments_merge_for_the_tools_that_have_them(gateway, name, given, sent):
    assert inspect(client_of(gateway), name, **given)["arguments"] == sent


def test_a_condition_sees_what_a_pattern_fixes(gateway):
    ann = client_of(gateway, "ann")
    assert inspect(ann, "issue_get", owner="x")["arguments"]["owner"] == "home"
    assert ann.start_call("issue_search", {"query": "q"}).is_denied()


def test_can_i_agrees_once_the_schemas_are_known(remora):
    remora.write(CONFIG)
    assert "which arguments a pattern fixes" in remora.run("can-i", "ann", "mock/issue_get").stdout
    remora.run("lock")
    assert "remora lock" not in remora.run("can-i", "ann", "mock/issue_get").stdout
    remora.run("can-i", "ann", "mock/issue_search", expect=1)
    remora.run("can-i", "reader", "mock/other")
    remora.run("can-i", "reader", "mock/issue_get", expect=1)
    assert remora.run("validate").stderr.count("this matches no tool") == 1


def test_status_names_what_matches_nothing(gateway):
    assert gateway.server("mock")["warnings"] == [
        '`fixed_args` names "ownr", which is no argument of any "*_get"',
        '`overrides` names "pull_*", which matches nothing that it offers',
    ]


def test_a_pattern_cannot_rename(remora):
    remora.write({"servers": [mock() | {"overrides": {"e*": {"name": "one"}}}]})
    assert "a pattern cannot have a `name`" in remora.run("validate", expect=1).stderr


def test_a_pattern_fixes_and_selects_for_an_api(remora, rest_url):
    overrides = {"*": {"fixed_args": {"x-shop": "east"}}, "sea*": {"select": "$.shop"}}
    shop = {"name": "shop", "type": "openapi", "spec": rest_url + "/openapi.json"}
    client = remora.serve({"servers": [shop | {"overrides": overrides}]}).http("/mcp/shop")
    assert client.ask("search", tag=["a"]).strip('"') == "east"
    assert "no item 404" in client.call("get_item", {"id": 404})["content"][0]["text"]


def test_select_and_result_size_follow_the_same_order(remora, rest_url):
    echoes = {
        "whole": {"select": "$", "result_size": "unlimited"},
        "*": {"select": "$.arguments.text", "result_size": "1KiB"},
        "l*": {"result_size": "8KiB"},
    }
    searches = {
        "*": {"select": "$.shop"},
        "search": {"select": "$", "fixed_args": {"x-shop": "east"}},
    }
    shop = {"name": "shop", "type": "openapi", "spec": rest_url + "/openapi.json"}
    tools = [tool(name, "text") for name in ("small", "large", "whole")]
    servers = [mock(tools=tools) | {"overrides": echoes}, shop | {"overrides": searches}]
    client = remora.serve({"servers": servers}).http()
    text = "x" * 5000
    assert notice(client.call("mock__small", {"text": text}))["size"] == len(text)
    assert client.ask("mock__large", text=text) == text
    assert inspect(client, "mock__whole", text=text * 2)["arguments"] == {"text": text * 2}
    assert json.loads(client.ask("shop__search", tag=["a"]))["shop"] == "east"


def test_a_pattern_takes_extra_fields_away(remora):
    body = {"content": {"application/json": {"schema": {"properties": {"kind": {}}}}}}
    paths = {"/jobs": {"post": {"operationId": "start", "requestBody": body}}}
    remora.write(json.dumps({"openapi": "3.1.0", "paths": paths}), "api.json")
    closed = {"*": {"fixed_args": {"extra_fields": {}}}}
    server = {"name": "api", "type": "openapi", "spec": "api.json", "url": "http://127.0.0.1:9"}
    ann = user("ann", allow=[{"match": "api/*", "when": "!has(args.folder)"}])
    remora.serve({"servers": [server | {"overrides": closed}], "users": [ann]})
    [start] = client_of(remora, "ann", "api").list()
    assert list(start["inputSchema"]["properties"]) == ["kind"]
    assert remora.server("api")["warnings"] == []
    remora.run("can-i", "ann", "api/start", "--args", '{"extra_fields": {"folder": 7}}')


def test_own_patterns_beat_merged_ones_and_an_earlier_merge_a_later(remora):
    entry = json.dumps(mock(tools=[tool("ab"), tool("ac"), tool("bb")]))[1:-1]
    merged = '[{"a*": {description: earlier}}, {"*": {description: later}}]'
    overrides = f'{{<<: {merged}, "*c": {{description: own}}}}'
    remora.write(f"servers: [{{{entry}, overrides: {overrides}}}]")
    tools = json.loads(remora.run("tools", "--json").stdout)
    assert [it["description"] for it in tools] == ["earlier", "own", "later"]


ZA = {"z*": {"description": "z"}, "*a": {"description": "a"}}
AZ = dict(reversed(ZA.items()))


def test_a_plan_shows_a_change_of_order(remora):
    remora.write({"servers": [mock() | {"overrides": ZA}]}, "before.yaml")
    remora.write({"servers": [mock() | {"overrides": AZ}]})
    plan = remora.run("plan", "--from", "before.yaml", "--exit-code", expect=1).stdout
    assert "order of patterns" in plan and "*a, z*" in plan


def test_the_order_survives_the_api_and_a_restart(remora, remote_mock):
    entry = remote_mock(tools=[tool("za")]).entry("wiki")
    remora.serve({"users": [ROOT]})

    def description():
        remora.wait_for("wiki")
        return client_of(remora, server="wiki").list()[0]["description"]

    api(remora, "POST", "servers", entry | {"overrides": ZA}, expect=201)
    assert description() == "a"
    api(remora, "PUT", "servers/wiki", entry | {"overrides": AZ})
    assert description() == "z"
    api(remora, "PATCH", "servers/wiki", {"overrides": {"*a": {"description": "b"}}})
    api(remora, "PATCH", "servers/wiki", {"overrides": {"*": {"name": "one"}}}, expect=400)
    remora.restart()
    assert list(api(remora, "GET", "servers/wiki")["overrides"]) == ["*a", "z*"]
    assert description() == "z"
