"""A revocation cancels a call that is under way. A server or a tool that leaves does not."""

import socket
from datetime import UTC, datetime, timedelta

import pytest

from harness import LEGACY, MODERN, WAYS_IN, eventually, text
from harness.peers import mock
from harness.users import key, key_of, user

ADA = user("ada", allow=["mock/*"])
REVOKED = {
    "user": user("bob", allow=["*"]),
    "key": ADA | {"keys": [key("other")]},
    "scope": ADA | {"keys": [key("ada", scopes=["metrics"])]},
    "expiry": ADA | {"keys": [key("ada", expires="2020-01-01")]},
    "allow": ADA | {"allow": ["mock/echo"]},
    "deny": ADA | {"deny": ["mock/mock__wait"]},
    "condition": ADA | {"deny": [{"match": "mock/wait", "when": "has(args.gate)"}]},
}


def assert_withheld(call, client, gate, journal):
    assert call.error().message == "The caller may no longer make this call"
    eventually(lambda: journal.params("notifications/cancelled"))
    gate.open()
    assert client.notes("progress") == [] and "released" not in str(client.raw)


@pytest.mark.parametrize("lost", REVOKED)
def test_each_kind_of_revocation_cancels_the_call(remora, gate, journal, lost):
    servers = [mock(journal=journal)]
    client = remora.serve({"servers": servers, "users": [ADA]}).http(key=key_of("ada"))
    call = gate.hold(client, "mock__wait", progress=1)
    remora.reload({"servers": servers, "users": [REVOKED[lost]]})
    assert_withheld(call, client, gate, journal)


@pytest.mark.parametrize(("transport", "revision"), [*WAYS_IN, ("stdio", MODERN), ("search", None)])
def test_it_does_so_on_every_way_in(remora, gate, journal, transport, revision):
    servers = [mock(journal=journal)]
    remora.serve({"servers": servers, "users": [ADA]})
    if transport == "search":
        client = remora.http("/mcp/_search", key=key_of("ada"))
        inner = {"name": "mock__wait", "arguments": {"gate": str(gate)}}
        call = client.start_call("call_tool", inner)
        eventually(gate.arrivals)
    else:
        if transport == "stdio":
            client = remora.stdio("serve", "--transport", "stdio", "--user", "ada")
        else:
            client = remora.connect(transport, revision, key=key_of("ada"))
        call = gate.hold(client, "mock__wait", progress=1)
    remora.reload({"servers": servers, "users": [REVOKED["allow"]]})
    assert_withheld(call, client, gate, journal)


@pytest.mark.parametrize(
    ("rules", "is_revoked"),
    [
        ({"allow": [{"match": "*", "when": "args.limit < 10"}]}, False),
        ({"deny": [{"match": "*", "when": "has(args.limit) && args.limit > 8"}]}, True),
    ],
)
def test_a_new_condition_sees_a_running_calls_defaults(remora, gate, journal, rules, is_revoked):
    schema = {"type": "object", "properties": {"limit": {"type": "integer", "default": 9}}}
    servers = [mock(tools=[{"name": "wait", "inputSchema": schema}], journal=journal)]
    client = remora.serve({"servers": servers, "users": [ADA]}).http(key=key_of("ada"))
    call = gate.hold(client, "mock__wait")
    remora.reload({"servers": servers, "users": [ADA | rules]})
    if is_revoked:
        assert_withheld(call, client, gate, journal)
    else:
        gate.open()
        assert text(call.result()) == "released"


def test_a_key_that_expires_ends_its_call(remora, gate, journal):
    servers = [mock(journal=journal)]
    client = remora.serve({"servers": servers, "users": [ADA]}).http(key=key_of("ada"))
    call = gate.hold(client, "mock__wait")
    soon = datetime.now(UTC) + timedelta(seconds=3)
    ada = ADA | {"keys": [key("ada", expires=soon.isoformat())]}
    remora.reload({"servers": servers, "users": [ada]})
    assert_withheld(call, client, gate, journal)
    assert datetime.now(UTC) >= soon


@pytest.mark.parametrize(
    ("servers", "allow"),
    [
        ([], []),
        ([mock(instructions="Replaced.")], ["mock/wait"]),
        ([mock() | {"enabled": False}], ["mock/wait"]),
        ([mock() | {"hide": ["wait"]}], []),
        ([mock() | {"overrides": {"wait": {"name": "hold"}}}], ["mock/wait"]),
        ([mock()], [{"match": "*", "when": "has(args.gate)"}]),
    ],
    ids=["removed", "replaced", "disabled", "hidden", "renamed", "allowed otherwise"],
)
def test_a_call_that_lost_no_right_finishes(remora, gate, servers, allow):
    remora.serve({"servers": [mock()], "users": [user("ada", allow=["mock/wait"])]})
    call = gate.hold(remora.http(key=key_of("ada")), "mock__wait")
    remora.reload({"servers": servers, "users": [user("ada", allow=allow)]})
    gate.open()
    assert text(call.result()) == "released"


@pytest.mark.parametrize(
    "ada",
    [user("bob", allow=["*"]), user("ada", allow=[]), user("ada", allow=["*"], deny=["*/wait"])],
    ids=["user", "allow", "deny"],
)
def test_a_revocation_also_ends_a_call_that_drains(remora, gate, journal, ada):
    users = [user("ada", allow=["*"])]
    remora.serve({"servers": [mock(journal=journal)], "users": users})
    client = remora.http(key=key_of("ada"))
    call = gate.hold(client, "mock__wait")
    remora.reload({"users": users})
    remora.reload({"users": [ada]})
    assert call.error().message == "The caller may no longer make this call"


@pytest.mark.parametrize(
    ("method", "params", "deny"),
    [
        ("prompts/get", {"name": "hello"}, "mock/prompt:hello"),
        ("resources/read", {"uri": "mock://pages/1"}, "mock/resource:mock://pages/*"),
        (
            "completion/complete",
            {
                "ref": {"type": "ref/prompt", "name": "hello"},
                "argument": {"name": "a", "value": ""},
            },
            "mock/prompt:hello",
        ),
    ],
)
def test_other_requests_end_only_with_their_right(remora, journal, tmp_path, method, params, deny):
    def config(*deny):
        condition = {"match": "mock/prompt:hello", "when": "has(args.a)"}
        users = [ADA | {"deny": [condition, *deny]}]
        return {"servers": [mock(journal=journal, hold=hold)], "users": users}

    def start():
        seen = journal.from_now()
        hold.unlink()
        call = client.start(method, params)
        eventually(lambda: seen.events(method))
        return call

    hold = tmp_path / "hold"
    hold.touch()
    client = remora.serve(config()).http("/mcp/mock", LEGACY[-1], key=key_of("ada"))
    assert client.request(method, params)
    call = start()
    remora.reload(config("mock/echo"))
    hold.touch()
    assert call.result()
    call = start()
    remora.reload(config(deny))
    assert call.error().message == "The caller may no longer make this call"
    hold.touch()


@pytest.mark.parametrize("has_left", [False, True])
def test_a_declared_tool_is_hung_up_on_unless_it_has_left_with_its_rule(remora, has_left):
    with socket.create_server(("127.0.0.1", 0)) as backend:
        backend.settimeout(30)
        url = f"http://127.0.0.1:{backend.getsockname()[1]}/"
        slow, other = ({"name": n, "backend": {"type": "rest", "url": url}} for n in ("slow", "b"))
        remora.serve({"tools": [slow, other], "users": [user("ada", allow=["tools/slow"])]})
        call = remora.http(key=key_of("ada")).start_call("slow")
        with backend.accept()[0] as connection:
            connection.settimeout(30)
            assert connection.recv(65536).endswith(b"\r\n\r\n")
            tools = [other] if has_left else [slow, other]
            remora.reload({"tools": tools, "users": [user("ada", allow=[])]})
            if has_left:
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone")
                assert text(call.result()) == "done"
            else:
                assert call.error().code == -32602
                assert connection.recv(1) == b""
