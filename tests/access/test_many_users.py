"""What is made for a user is made when they need it, and behaves as if it had always been there."""

import itertools
import json
import re
import threading

import pytest

from harness import ERAS, eventually
from harness.browser import person
from harness.console import Console
from harness.peers import inspect, mock
from harness.users import key_of, user

BEARER = {"type": "bearer", "token": "${user:token}"}
HIDDEN = "[hidden by Remora]"


def holder(name, **secrets):
    return user(name, secrets={"token": f"token-of-{name}-4711", **secrets})


@pytest.mark.parametrize("kind", ["tools", "servers", "apis"])
def test_memory_does_not_grow_with_users_times_what_needs_their_secret(remora, remote_mock, kind):
    upstream = remote_mock()
    paths = {"/api/one": {"get": {"operationId": "one"}}}
    document = {"openapi": "3.1.0", "info": {"title": "API", "version": "1"}, "paths": paths}
    remora.write(json.dumps(document), "api.json")
    api = {"type": "openapi", "spec": "./api.json", "url": upstream.url.removesuffix("/mcp")}
    section, entry, tool = {
        "tools": ("tools", upstream.tool, "n99"),
        "servers": ("servers", upstream.entry, "n99__echo"),
        "apis": ("servers", lambda name: api | {"name": name}, "n99__one"),
    }[kind]
    entries = [entry(f"n{number}") for number in range(100)]
    for each in entries:
        each.get("backend", each)["auth"] = BEARER
    users = [holder(f"user{number}") for number in range(300)]
    users[-1]["allow"] = ["tools/*" if kind == "tools" else "n99/*"]
    remora.serve({section: entries, "users": users})
    remora.http(key=key_of("user299")).ask(tool, **{"text": "hi"} if kind == "servers" else {})
    # A copy for each of the 30,000 pairs would take over 80 MiB.
    assert remora.daemon.memory() < 40 << 20


def test_tools_that_share_a_client_keep_their_own_settings_and_each_users_secret(
    remora, remote_mock
):
    one, two = remote_mock(), remote_mock()
    tools = [
        one.tool("first", auth=BEARER),
        one.tool("second", auth=BEARER),
        one.tool("labelled", auth=BEARER, headers={"X-Label": "own"}),
        two.tool("elsewhere", auth=BEARER),
    ]
    remora.serve({"tools": tools, "users": [user(it, secrets={"token": it}) for it in "ab"]})
    for name in "bab":
        for tool in tools:
            sent = inspect(remora.http(key=key_of(name)), tool["name"])
            assert f"http://{sent['host']}{sent[':path']}" == tool["backend"]["url"]
            assert sent["authorization"] == f"Bearer {name}"
            assert ("x-label" in sent) == (tool["name"] == "labelled")


def test_what_a_user_has_never_called_with_is_hidden_too(remora, remote_mock):
    upstream = remote_mock()
    other = {"X-Login": "https://bob:${user:other}@example.com"}
    tools = [upstream.tool("called", auth=BEARER), upstream.tool("never", headers=other)]

    def config(token):
        users = [holder("ada"), user("bob", secrets={"token": token, "other": "other-9f8e7d6c"})]
        return {"tools": tools, "servers": [upstream.entry() | {"auth": BEARER}], "users": users}

    remora.serve(config("first-1a2b3c4d"))
    remora.reload(config("second-5e6f7a8b"))
    remora.reload(config("second-5e6f7a8b") | {"roles": [{"name": "unrelated"}]})
    tokens = "first-1a2b3c4d second-5e6f7a8b"
    upstream.intercept = lambda message: not message and (200, f"{tokens} other-9f8e7d6c")
    bob = remora.http(key=key_of("bob"))
    assert bob.ask("called") == " ".join([HIDDEN] * 3)
    assert bob.ask("mock__echo", text=tokens) == " ".join([HIDDEN] * 2)


def test_a_secret_that_fits_no_header_disables_only_what_sends_it_in_one(remora, remote_mock):
    upstream = remote_mock()
    in_query = {"type": "api_key", "param": "key", "token": "${user:token}"}
    tools = [upstream.tool(f"header{number}", auth=BEARER) for number in range(2)]
    users = [holder("ada"), holder("bob", token="two\nlines")]
    remora.serve({"tools": [*tools, upstream.tool("query", auth=in_query)], "users": users})
    assert remora.http(key=key_of("ada")).names() == ["header0", "header1", "query"]
    assert remora.http(key=key_of("bob")).names() == ["query"]
    warnings = remora.status()["warnings"]
    for number in range(2):
        expected = f"tool `header{number}` of user `bob` is disabled: a header cannot hold a line"
        assert any(expected in warning for warning in warnings), warnings


def test_any_first_request_of_a_user_finds_their_own_server(remora):
    names = ["ada", "caller", "listener", "lister", "reader"]
    viewer = person("viewer", allow=["*"], secrets={"token": "token-of-viewer-4711"})
    server = mock() | {"env": {"TOKEN": "${user:token}"}}
    remora.write({"servers": [server], "users": [*map(holder, names), viewer]})
    remora.run("lock", "--user", "reader")
    remora.serve()

    def connect(name):
        return remora.http("/mcp/mock", ERAS[1], key=key_of(name))

    assert connect("caller").ask("echo", text="hi") == "hi"
    assert "echo" in connect("lister").names()
    assert connect("reader").request("resources/read", {"uri": "mock://notes/a"})["contents"]
    listener = connect("listener")
    listener.listen()
    [acknowledged] = listener.notes("subscriptions/acknowledged")
    assert acknowledged["notifications"]["promptsListChanged"]
    assert "echo" in Console(remora, "viewer").page("/catalog")


def test_a_listener_hears_of_the_first_server_that_needs_their_secret(remora):
    users = [holder("ada"), holder("bob")]
    server = mock() | {"env": {"TOKEN": "${user:token}"}}
    remora.write({"servers": [server], "users": users})
    remora.run("lock", "--user", "ada")
    bob = remora.serve({"servers": [mock("shared")], "users": users}).http(key=key_of("bob"))
    bob.names()
    bob.listen()
    remora.reload({"servers": [mock("shared"), server], "users": users})
    eventually(lambda: bob.notes("tools/list_changed"))


def test_the_lists_that_are_kept_for_users_fit_the_memory_limit(remora, remote_mock):
    upstream = remote_mock()
    tools = [upstream.tool(f"t{number}") | {"description": "x" * 30_000} for number in range(16)]
    pairs = itertools.combinations([f"tools/t{number}" for number in range(16)], 2)
    users = [user(f"user{number}", deny=pair) for number, pair in enumerate(pairs)]
    remora.serve({"limits": {"memory": "64MiB"}, "tools": tools, "users": users})
    before = remora.daemon.memory()
    for each in users:
        assert len(remora.http(key=key_of(each["name"])).names()) == 14
    # The 120 lists are 48 MiB together, and 8 MiB may be kept.
    assert remora.daemon.memory() - before < 28 << 20


def test_users_with_equal_catalogs_share_entries_and_nobody_sees_anothers(remora, remote_mock):
    upstream = remote_mock()

    def list_by_token(message):
        if message and message.get("method") == "tools/list":
            names = ["common", "extra"] if has_extra else ["common"]
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
            answer = {"jsonrpc": "2.0", "id": message["id"], "result": {"tools": tools}}
            return 200, json.dumps(answer)

    upstream.intercept = list_by_token
    server = upstream.entry() | {"auth": BEARER}
    users = [holder(name) for name in ("ada", "bob", "cat", "dan")] + [user("eve")]
    users[1]["deny"] = ["mock/common"]
    remora.serve({"servers": [server], "users": users, "log": {"level": "debug"}})

    def names(name):
        return remora.http(key=key_of(name)).names()

    expected = {
        "dan": ["mock__common", "mock__extra"],
        "cat": ["mock__common"],
        "bob": ["mock__extra"],
        "ada": ["mock__common"],
        "eve": [],
    }
    for name, listed in expected.items():
        has_extra = name in ("dan", "bob")
        eventually(lambda: names(name) == listed)  # noqa: B023
    assert {name: names(name) for name in expected} == expected
    # Two catalogs and not four, each with four entries besides its tools.
    assert re.findall(r"compiled a table.* entries=(\d+)", remora.log)[-1] == "11"


def test_arrivals_with_known_lists_compile_nothing_and_each_is_held_to_the_lock(
    remora, remote_mock
):
    upstream = remote_mock()

    def list_by_token(message):
        if message and message.get("method") == "tools/list":
            is_odd = "odd" in upstream.current.headers["authorization"]
            descriptions = {"same": "Locked.", "edited": "Edited." if is_odd else "Locked."}
            tools = [
                {"name": name, "description": text, "inputSchema": {"type": "object"}}
                for name, text in descriptions.items()
            ]
            answer = {"jsonrpc": "2.0", "id": message["id"], "result": {"tools": tools}}
            return 200, json.dumps(answer)

    upstream.intercept = list_by_token
    # They list the same resources, whose URIs clash at /mcp.
    servers = [upstream.entry(name) | {"auth": BEARER} for name in ("one", "two")]
    early, late = ["ada", "odd1", "bob"], ["cat", "odd2", "dan"]
    users = [holder(name) for name in early + late]
    remora.write({"servers": servers, "users": users, "log": {"level": "debug"}})
    remora.run("lock", "--user", "ada")
    remora.serve()

    def arrive(name):
        client = remora.http(key=key_of(name))
        # A call waits for the server's own lists, which then replace the lockfile's.
        for server in ("one", "two"):
            client.start_call(f"{server}__same").wait()
        tools = ["same"] if "odd" in name else ["edited", "same"]
        expected = [f"{server}__{tool}" for server in ("one", "two") for tool in tools]
        assert sorted(client.names()) == expected
        uris = [resource["uri"] for resource in client.list("resources")]
        assert uris and len(uris) == len(set(uris))

    for name in early:
        arrive(name)
    compiled = remora.log.count("compiled a table")
    for name in late:
        arrive(name)
    assert remora.log.count("compiled a table") == compiled
    assert remora.server("one")["withheld"] == ["edited"]


def test_a_listener_hears_of_their_own_first_lists_when_others_had_them_before(remora, remote_mock):
    upstream = remote_mock()
    may_list = threading.Event()

    def hold_bobs_lists(_):
        if "bob" in upstream.current.headers["authorization"]:
            may_list.wait(60)

    upstream.intercept = hold_bobs_lists
    servers = [upstream.entry() | {"auth": BEARER}]
    remora.serve({"servers": servers, "users": [holder("ada"), holder("bob")]})
    names = remora.http(key=key_of("ada")).names()
    bob = remora.http(key=key_of("bob"))
    bob.listen()
    listing = bob.start("tools/list")
    may_list.set()
    listing.wait()
    eventually(lambda: bob.notes("tools/list_changed"))
    assert bob.names() == names
