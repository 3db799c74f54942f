"""What a caller may use: one decision for every method, route and transport."""

import json

import pytest

from harness import ERAS, LEGACY, MODERN, WAYS_IN, eventually
from harness.peers import Journal, inspect, mock
from harness.users import key, key_of, user

OPEN, SECRET = "mock://notes/open", "mock://notes/secret"
LOOK = {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
TOOLS = ["echo", "announce", "unlock", "write", "pay", "renamed", LOOK]
FAMILY = {
    "name": "family",
    "allow": ["mock/*"],
    "deny": ["mock/unlock*", "mock/prompt:secret", f"mock/resource:{SECRET}*", "mock/renamed"],
}
CONDITIONS = {
    "allow": [
        {"match": "mock/write", "when": 'args.repo == "chores" && args.owner == "home"'},
        {"match": "mock/echo", "when": "args.text == user.name"},
        "mock/pay",
    ],
    "deny": [{"match": "mock/pay", "when": "args.amount > 100"}],
}


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.seen = Journal(module_remora.folder / "journal")
    offer = {"tools": TOOLS, "prompts": ["hello", "secret"], "resources": [OPEN, SECRET]}
    overrides = {"renamed": {"name": "innocent"}, "write": {"fixed_args": {"owner": "home"}}}
    servers = [
        mock(journal=module_remora.seen, templates=["mock://notes/{name}"], **offer)
        # One process, so that what it announces is meant for every user.
        | {"overrides": overrides, "isolation": "shared"},
        mock("vault", instructions="The code is 1234.", resources=[], templates=[]),
    ]
    narrow = key("narrow", allow=["mock/echo", "mock/unlock", "vault/*"])
    users = [
        user("ada", roles=["family"], keys=[key("ada"), narrow]),
        user("root", allow=["*"]),
        user("admin", admin=True, allow=[]),
        user("reader", allow=[{"match": "*", "read_only": True}]),
        user("tooler", allow=["mock/e*", "mock/*o"]),
        user("careful", **CONDITIONS),
    ]
    module_remora.serve({"servers": servers, "roles": [FAMILY], "users": users})
    for server in servers:
        module_remora.wait_for(server["name"])
    return module_remora


@pytest.fixture
def seen(gateway):
    return gateway.seen.from_now()


@pytest.fixture(
    params=[(*way, route) for way in WAYS_IN for route in ("all", "mock")]
    + [("stdio", revision, "all") for revision in ERAS],
    ids="-".join,
)
def ada(request, gateway):
    """Ada's client, and what the mock's names start with there."""
    transport, revision, route = request.param
    if transport == "stdio":
        client = gateway.stdio("serve", "--user", "ada", revision=revision)
    else:
        client = gateway.connect(transport, revision, route != "all" and route, key=key_of("ada"))
    return client, "mock__" if route == "all" else ""


def signed_in(gateway, name, path="/mcp/mock", revision=MODERN):
    return gateway.http(path, revision, key=key_of(name))


def completion(ref):
    return "completion/complete", {"ref": ref, "argument": {"name": "a", "value": ""}}


def test_what_is_denied_is_unlisted_looks_unknown_and_never_reaches_the_server(ada, seen):
    client, prefix = ada
    allowed = ["echo", "announce", "write", "pay", "look"]
    assert client.names() == [prefix + name for name in allowed]
    assert client.names("prompts") == [prefix + "hello"]
    assert [resource["uri"] for resource in client.list("resources")] == [OPEN]
    assert "1234" not in json.dumps(client.describe())

    requests = [
        ("tools/call", {"name": prefix + "unlock"}),
        ("tools/call", {"name": prefix + "unlock_unlisted"}),
        ("tools/call", {"name": prefix + "innocent"}),
        ("tools/call", {"name": prefix + "renamed"}),
        ("prompts/get", {"name": prefix + "secret"}),
        completion({"type": "ref/prompt", "name": prefix + "secret"}),
        completion({"type": "ref/resource", "uri": SECRET}),
        ("resources/read", {"uri": SECRET}),
    ]
    missing = -32602 if client.modern else -32002
    codes = [client.start(*request).error().code for request in requests]
    assert codes == [-32602] * 6 + [missing] * 2
    listed, unlisted = (client.start(*request).error() for request in requests[:2])
    assert listed.message == unlisted.message.replace("_unlisted", "")
    assert not any(seen.events(method) for method, _ in requests)

    assert client.ask(prefix + "echo", text="hi") == "hi"
    assert client.request("resources/read", {"uri": OPEN})["contents"]


@pytest.mark.parametrize(
    "uri",
    [
        "MOCK://notes/secret",
        "mock://NOTES/secret",
        "mock://notes/%73ecret",
        "mock://notes/open/../secret",
        "mock://notes/./secret",
        "mock://notes/open/%2e%2e/secret",
    ],
)
def test_another_spelling_of_a_uri_is_the_same_uri(gateway, seen, uri):
    assert signed_in(gateway, "ada").start("resources/read", {"uri": uri}).error()
    assert seen.events("resources/read") == []


def test_a_server_with_nothing_allowed_looks_like_none(gateway):
    denied, unknown = (
        signed_in(gateway, "ada", path).start("tools/list").wait()
        for path in ("/mcp/vault", "/mcp/nothing")
    )
    assert denied.status == unknown.status == 404
    assert denied.response.text.replace("vault", "nothing") == unknown.response.text


def test_a_batch_is_decided_call_by_call(gateway, seen):
    client = signed_in(gateway, "ada", revision=LEGACY[1])
    batch = [client.envelope("tools/call", {"name": name}, name) for name in ("echo", "unlock")]
    replies = {reply["id"]: reply for reply in client.send(batch[0], body=batch).json()}
    assert ("result" in replies["echo"], "error" in replies["unlock"]) == (True, True)
    assert seen.calls() == ["echo"]


def test_updates_of_a_denied_resource_are_not_delivered(gateway):
    root, modern = signed_in(gateway, "root"), signed_in(gateway, "ada")
    legacy = signed_in(gateway, "ada", revision=LEGACY[-1])
    root.listen(SECRET)
    modern.listen(OPEN, SECRET)
    [acknowledged] = modern.notes("subscriptions/acknowledged")
    assert acknowledged["notifications"]["resourceSubscriptions"] == [OPEN]
    legacy.listen(OPEN)
    assert legacy.start("resources/subscribe", {"uri": SECRET}).error()

    def everyone_heard():
        for uri in (SECRET, OPEN):
            root.ask("announce", method="resources/updated", params={"uri": uri})
        return all(client.notes("resources/updated") for client in (root, modern, legacy))

    eventually(everyone_heard)
    assert SECRET not in str(modern.notes("resources/updated") + legacy.notes("resources/updated"))


@pytest.mark.parametrize(
    ("name", "tools"),
    [
        ("narrow", ["mock__echo"]),
        ("admin", []),
        ("reader", ["mock__look"]),
        ("tooler", ["mock__echo"]),
        ("careful", ["mock__echo", "mock__write", "mock__pay"]),
    ],
)
def test_each_kind_of_rule_grants_just_its_tools(gateway, name, tools):
    client = signed_in(gateway, name, "/mcp")
    assert client.names() == tools
    assert client.list("prompts") == client.list("resources") == []
    assert client.request("tools/list")["cacheScope"] == "private"
    assert client.start_call("mock__announce").error().code == -32602


def test_a_tool_that_is_not_listed_is_not_taken_for_read_only(gateway):
    assert signed_in(gateway, "reader").start_call("unlisted").error().code == -32602


@pytest.mark.parametrize(
    ("tool", "arguments", "allowed"),
    [
        ("write", {"repo": "chores"}, True),
        ("write", {"repo": "chores", "owner": "someone else"}, True),
        ("write", {"repo": "taxes"}, False),
        ("write", {}, False),
        ("echo", {"text": "careful"}, True),
        ("echo", {"text": "ada"}, False),
        ("pay", {"amount": 100}, True),
        ("pay", {"amount": 100.5}, False),
        ("pay", {"amount": 10**30}, False),
        ("pay", {"amount": "1"}, False),
        ("pay", {}, False),
    ],
    ids=str,
)
def test_a_condition_sees_the_arguments_that_would_be_sent(gateway, seen, tool, arguments, allowed):
    reply = signed_in(gateway, "careful").start_call(tool, arguments).wait().reply
    assert ("result" in reply and not reply["result"].get("isError")) == allowed
    assert seen.calls() == [tool] * allowed


@pytest.mark.parametrize(
    "params",
    [
        '{"name":"pay","arguments":{"amount":1,"amount":999}}',
        '{"name":"pay","arguments":{"amount":999,"\\u0061mount":1}}',
        '{"name":"pay","arguments":{"amount":1},"arguments":{"amount":999}}',
        '{"name":"pay","arguments":{"amount":1},"name":"unlock"}',
        '{"name":"pay","arguments":{"amount":1},"n\\u0061me":"unlock"}',
    ],
)
def test_a_key_given_twice_cannot_mean_one_thing_here_and_another_there(gateway, seen, params):
    client = signed_in(gateway, "careful", revision=LEGACY[-1])
    body = f'{{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{params}}}'
    assert client.submit(client.envelope("tools/call", id=9), body=body).error()
    assert seen.calls() == []


def test_a_condition_sees_a_declared_tools_defaults_and_conversions(remora, remote_mock):
    backend = remote_mock()
    pay = backend.tool("pay") | {"input": {"amount": {"type": "integer", "default": 500}}}
    cheap = {"match": "tools/pay", "when": "args.amount <= 100"}
    remora.serve({"tools": [pay], "users": [user("ada", allow=[cheap])]})
    client = signed_in(remora, "ada", "/mcp")
    assert inspect(client, "pay", amount="7")[":path"] == "/api/pay?amount=7"
    for arguments in ({}, {"amount": "101"}):
        assert client.start_call("pay", arguments).is_denied()
    assert len(backend.seen.events("api")) == 1


def test_over_stdio_the_caller_may_use_everything_unless_a_user_is_named(gateway):
    assert inspect(gateway.stdio(), "mock__unlock")["name"] == "unlock"
    assert "nobody" in gateway.run("serve", "--user", "nobody", expect=None).stderr


@pytest.mark.parametrize("extra", [{}, {"requestState": "made up"}])
def test_a_user_past_their_rate_limit_gets_no_work_done_on_their_arguments(remora, extra):
    allow = [{"match": "mock/echo", "when": 'args.text == "yes"'}]
    roles = [{"name": "slow", "allow": allow, "rate_limit": "1/hour"}]
    remora.serve({"servers": [mock()], "roles": roles, "users": [user("ada", roles=["slow"])]})
    client = signed_in(remora, "ada")
    denied = {"name": "echo", "arguments": {"text": "no"}} | extra
    assert [client.start("tools/call", denied).status for _ in range(3)] == [200, 429, 429]


def test_a_rate_limit_is_per_user_and_outlives_a_reload(remora, journal):
    roles = [
        {"name": "slow", "allow": ["*"], "rate_limit": "2/hour"},
        {"name": "faster", "rate_limit": "3/hour"},
    ]
    users = [
        user("ada", roles=["slow"], keys=[key("ada"), key("spare")]),
        user("bob", roles=["slow", "faster"]),
    ]
    config = {"servers": [mock(journal=journal)], "roles": roles, "users": users}
    remora.serve(config).wait_for("mock")
    ada, bob = signed_in(remora, "ada"), signed_in(remora, "bob", revision=LEGACY[-1])
    assert [ada.start_call("echo").status for _ in range(3)] == [200, 200, 429]
    assert [bob.start_call("echo").status for _ in range(4)] == [200, 200, 200, 429]
    remora.reload(config | {"users": [*users, user("cy")]})
    call = signed_in(remora, "spare").start_call("echo")
    assert call.status == 429
    assert 0 < int(call.response.headers["Retry-After"]) <= 1801
    assert "limit" in remora.sse(key=key_of("ada")).start_call("mock__echo").error().message
    assert ada.names()
    assert len(journal.calls()) == 5
