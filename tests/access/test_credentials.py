"""Each user's own credential goes upstream, and no secret comes back out."""

import base64
import json

import pytest

from harness import ERAS, LEGACY, eventually, fetch, text
from harness.peers import inspect, local, mock, remote
from harness.users import key, key_of, user

BEARER = {"type": "bearer", "token": "${user:token}"}
MARKER = "Pl4nted"


def users(**tokens):
    return [user(name, secrets={"token": token} if token else {}) for name, token in tokens.items()]


def test_each_user_calls_with_their_own_credential_or_not_at_all(remora, remote_mock):
    old, new = remote_mock(), remote_mock(revision=ERAS[1])
    servers = [
        mock("local") | {"env": {"TOKEN": "${user:token}"}},
        old.entry("old") | {"auth": BEARER},
        new.entry("new") | {"headers": {"Authorization": "Bearer ${user:token}"}},
    ]
    config = {"servers": servers, "tools": [old.tool("declared", auth=BEARER)]}
    remora.serve(config | {"users": users(ada="of-ada", bob="of-bob", cy=None)})
    for name in ("ada", "bob", "ada"):
        client = remora.http(key=key_of(name))
        assert inspect(client, "local__inspect")["env"]["TOKEN"] == f"of-{name}"
        sent = [inspect(client, f"{server}__inspect")["headers"] for server in ("old", "new")]
        sent.append(inspect(client, "declared"))
        assert {headers["authorization"] for headers in sent} == {f"Bearer of-{name}"}
    cy = remora.http(key=key_of("cy"))
    assert cy.names() == cy.list("resources") == []
    assert cy.call("local__echo")["isError"] and cy.call("declared")["isError"]
    assert remora.http("/mcp/old", key=key_of("cy")).names() == ["remora_connect"]
    on_stdio = remora.stdio("serve", "--user", "bob")
    assert inspect(on_stdio, "local__inspect")["env"]["TOKEN"] == "of-bob"


def test_a_catalog_fetched_with_one_users_credential_is_theirs_alone(remora):
    server = mock() | {"env": {"TOKEN": "${user:token}"}}
    remora.serve({"servers": [server], "users": users(ada="of-ada", bob="of-bob")})
    ada, bob = (remora.http("/mcp/mock", key=key_of(name)) for name in ("ada", "bob"))
    shared = bob.names()
    bob.listen()
    ada.ask("announce", method="tools/list_changed", tools=["private"])
    eventually(lambda: ada.names() == ["private"])
    assert "echo" in shared
    assert (bob.names(), bob.notes("tools/list_changed")) == (shared, [])
    remora.restart()
    assert bob.names() == shared


def test_rotating_one_users_secret_replaces_only_their_instance(remora):
    servers = [mock() | {"env": {"TOKEN": "${user:token}"}}]
    remora.serve({"servers": servers, "users": users(ada="old", bob="of-bob")})
    ada, bob = (remora.http("/mcp/mock", key=key_of(name)) for name in ("ada", "bob"))
    inspect(ada)
    pid = inspect(bob)["pid"]
    remora.reload({"servers": servers, "users": users(ada="new", bob="of-bob")})
    assert inspect(ada)["env"]["TOKEN"] == "new"
    assert inspect(bob)["pid"] == pid


def quoting(upstream, status):
    """An `intercept` that refuses a call and repeats its credential."""

    def refuse(sent):
        credential = upstream.current.headers["authorization"]
        error = {"code": 4711, "message": credential, "data": [credential]}
        is_call = sent["method"] in ("tools/call", "prompts/get")
        return is_call and (status, {"jsonrpc": "2.0", "id": sent["id"], "error": error})

    return refuse


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_failed_result_and_a_log_message_are_masked(remora, remote_mock, is_remote):
    secret = f"{MARKER}-token"
    server = mock() | {"env": {"TOKEN": "${TOKEN}"}, "isolation": "user"}
    if is_remote:
        basic = {"type": "basic", "username": "ada", "token": "${TOKEN}"}
        server = remote_mock().entry() | {"auth": basic}
    remora.serve({"servers": [server]}, env={"TOKEN": secret})
    client = remora.http("/mcp/mock", LEGACY[-1])
    client.set_log_level("debug")
    quoted = base64.b64encode(f"ada:{secret}".encode()).decode() if is_remote else secret
    failed = {"isError": True, "content": [{"type": "text", "text": f"bad token {quoted}"}]}
    notes = [["notifications/message", {"level": "error", "data": {"sent": quoted}}]]
    assert text(client.call("reply", {"result": failed, "notes": notes})) == "bad token ***"
    assert [note["data"] for note in client.notes("message")] == [{"sent": "***"}]


def test_no_failure_shows_a_secret(remora, remote_mock, closed_port):
    """Every kind of secret holds the marker, and every server and backend fails with it."""
    remora.write({})
    remora.write(f"{MARKER}-file\n", "token")
    remora.env |= {"TOKEN": f"{MARKER}-variable", "KEY": f"{MARKER}-key-0123456789abcdef0123456789"}
    remora.run("secret", "keygen", "--output", remora.state / "age.key")
    encrypted = remora.run("secret", "encrypt", stdin=f"{MARKER}-encrypted").stdout.strip()
    secrets = ["${TOKEN}", "${file:./token}", encrypted, "${user:token}", f"{MARKER}-literal"]

    # This one repeats whatever it was sent, as some error pages do.
    rude, lapsing = remote_mock(), remote_mock(revision=ERAS[1])
    rude.intercept = lambda _: (500, f"Bad request: {rude.current.headers}")
    servers, tools = [], []
    for number, secret in enumerate(secrets):
        for kind, auth in {
            "bearer": {"type": "bearer"},
            "param": {"type": "api_key", "param": "key"},
            "basic": {"type": "basic", "username": "ada"},
        }.items():
            auth = {"auth": auth | {"token": secret}}
            name = f"{kind}{number}"
            servers += [
                rude.entry(f"rude-{name}") | auth,
                remote(f"down-{name}", closed_port.url) | auth,
            ]
            tools += [
                rude.tool(f"rude_{name}", **auth),
                rude.tool(f"down_{name}", url=closed_port.url, **auth),
            ]
    loud = local(
        "loud", ["sh", "-c", 'echo "$A $B $1"; echo "$A $B $1" >&2; exit 1', "-", "${TOKEN}"]
    )
    private = {"auth": {"type": "private_url"}}
    servers += [
        loud | {"env": {"A": "${file:./token}", "B": encrypted}},
        local("missing", ["/nonexistent/${TOKEN}"]),
        remote("private", f"{closed_port.url}/{MARKER}-path?{MARKER}") | private,
        remote("private-rude", f"{rude.url}/{MARKER}-path") | private,
        remote("embedded", closed_port.url + "/${TOKEN}") | {"headers": {"X-Key": "${TOKEN}"}},
        lapsing.entry("lapsing") | {"auth": {"type": "bearer", "token": "${TOKEN}"}},
    ]
    keys = [{"name": "laptop", "key": "${KEY}"}, key("ops", scopes=["admin", "metrics"])]
    ada = user("ada", admin=True, keys=keys, secrets={"token": f"{MARKER}-user"})
    log = {"level": "trace", "arguments": True}
    remora.serve({"log": log, "servers": servers, "tools": tools, "users": [ada]})

    client = remora.http("/mcp", LEGACY[-1], key=remora.env["KEY"])
    client.set_log_level("debug")
    for tool in tools:
        assert client.call(tool["name"])["isError"]
    remora.wait_for("lapsing")
    for status in (200, 400):
        lapsing.intercept = quoting(lapsing, status)
        assert client.start_call("lapsing__echo").error().code == 4711
    lapsing.intercept = quoting(lapsing, 500)
    assert "500" in text(client.call("lapsing__echo"))
    client.start("prompts/get", {"name": "lapsing__hello"}).error()
    shown = []
    for server in servers:
        direct = remora.http(f"/mcp/{server['name']}", key=remora.env["KEY"])
        shown.append(json.dumps(direct.start_call("echo").wait().reply))
    remora.wait_for("loud", "failed")

    shown += client.raw
    shown.append(fetch(remora.url + "/mcp", {}, key=f"{MARKER}-wrong").text)
    for path in ("status", "servers", "servers/loud/stderr", "users", "logs", "stats"):
        shown.append(fetch(f"{remora.url}/api/{path}", key=key_of("ops")).text)
    shown.append(fetch(remora.url + "/metrics", key=key_of("ops")).text)
    commands = [["status"], ["status", "--json"], ["logs"], ["plan"], ["validate"]]
    commands += [["call", "rude_basic0"], ["call", "down_param2", "--dry-run"]]
    for command in commands:
        done = remora.run(*command, expect=None)
        shown.append(done.stdout + done.stderr)
    remora.write(remora.config.read_text().replace(f"token: {MARKER}", f"tokn: {MARKER}"))
    shown.append(eventually(lambda: remora.status()["config_error"]))
    remora.daemon.stop()
    shown.append(remora.log)
    files = [path for path in remora.state.rglob("*") if path.is_file()]
    shown += [path.read_bytes().decode("latin-1") for path in files]

    assert MARKER in rude.seen.path.read_text()
    spellings = [MARKER, base64.b64encode(f"ada:{MARKER}".encode()).decode()[:12]]
    lines = [line for output in shown for line in output.splitlines()]
    assert [line[:300] for line in lines if any(word in line for word in spellings)] == []
