"""The admin API: reading entries, writing `managed.yaml`, and what it refuses."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import bcrypt
import pytest
import yaml

from harness import eventually, fetch
from harness.peers import inspect, mock, remote
from harness.users import key, key_of, user

ROOT = {
    "name": "root",
    "admin": True,
    "allow": ["*"],
    "keys": [key("root", scopes=["mcp", "admin"])],
}
WIKI = {
    **remote("wiki", "http://127.0.0.1:1/mcp"),
    "enabled": False,
    "auth": {"type": "bearer", "token": "${WIKI_TOKEN}"},
    "headers": {"X-Team": "written-out-secret"},
}
CONFIG = {
    "servers": [mock(), WIKI],
    "roles": [{"name": "staff", "allow": ["mock/*"]}],
    "users": [ROOT, user("bob", roles=["staff"]), user("boss", admin=True, allow=[])],
}


def api(remora, method, path, body=None, expect=200):
    response = fetch(f"{remora.url}/api/{path}", body, method=method, key=key_of("root"))
    assert response.status == expect, response.text
    return response.json() if response.text else None


def managed(remora):
    path = remora.state / "managed.yaml"
    return path.read_text() if path.exists() else ""


def mcp_status(remora, secret):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    accept = {"Accept": "application/json, text/event-stream"}
    return fetch(remora.url + "/mcp", ping, key=secret, headers=accept).status


@pytest.fixture(scope="module")
def served(module_remora):
    return module_remora.serve(CONFIG, env={"WIKI_TOKEN": "value-of-the-variable"})


@pytest.mark.parametrize(
    "path", ["status", "servers", "users", "roles", "users/bob/keys", "logs", "stats", "nothing"]
)
def test_every_route_needs_the_admin_scope(gateway, path):
    def status(secret):
        return fetch(f"{gateway.url}/api/{path}", key=secret).status

    assert status(None) == 401
    assert status(key_of("bob")) == 403
    assert status(key_of("boss")) == 403, "an admin's key has only the scopes that it names"
    assert status(key_of("root")) == (404 if path == "nothing" else 200)


@pytest.mark.parametrize(
    "config", [{}, {"anonymous": "all", "roles": [{"name": "all", "allow": "*"}]}]
)
def test_it_is_closed_on_an_open_gateway_except_through_the_socket(remora, config):
    remora.serve({"servers": [mock()], **config})
    assert fetch(remora.url + "/api/status").status == 401
    assert fetch(remora.url + "/api/users", {"name": "eve"}).status == 401
    assert remora.status()["generation"] == 1


@pytest.mark.parametrize(("secret", "status"), [("wrong", 401), (key_of("root"), 413)])
def test_a_refusal_does_not_wait_for_the_body(gateway, secret, status):
    with socket.create_connection(("127.0.0.1", gateway.daemon.port), timeout=10) as connection:
        connection.sendall(
            f"POST /api/users HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {secret}\r\n"
            "Content-Length: 2000000\r\n\r\n".encode()
        )
        assert connection.recv(12).decode() == f"HTTP/1.1 {status}"


def test_entries_keep_their_references_and_hide_their_secrets(gateway):
    wiki = api(gateway, "GET", "servers/wiki")
    assert wiki.pop("source").startswith("remora.yaml:")
    assert wiki == {**WIKI, "headers": {"X-Team": "***"}, "managed": False, "state": "disabled"}
    listed = api(gateway, "GET", "servers")["servers"]
    assert [server["name"] for server in listed][:2] == ["mock", "wiki"]
    assert "sha256" not in str(api(gateway, "GET", "users"))


@pytest.mark.parametrize("kind", ["remote", "http"])
def test_a_server_is_live_when_the_answer_comes(gateway, remote_mock, kind):
    auth = {"type": "bearer", "token": "first-secret-token"}
    upstream = remote_mock()
    entry = {"name": kind, "type": kind, "url": upstream.url, "auth": auth}
    shown = api(gateway, "POST", "servers", entry, expect=201)
    assert shown["managed"] and shown["auth"]["token"] == "***"
    assert "first-secret-token" not in managed(gateway) and "encrypted:" in managed(gateway)

    def sent():
        inspect(gateway.http(f"/mcp/{kind}", key=key_of("root")))
        return str(upstream.seen.events("tools/call")[-1]["headers"])

    assert "Bearer first-secret-token" in sent()
    api(gateway, "POST", "servers", entry, expect=409)
    api(gateway, "PUT", f"servers/{kind}", {**shown, "display_name": "Notes"})
    assert "Bearer first-secret-token" in sent()
    patched = api(gateway, "PATCH", f"servers/{kind}", {"auth": {"token": "second-secret-token"}})
    assert patched["display_name"] == "Notes"
    assert "Bearer second-secret-token" in sent()
    gateway.close_clients()
    api(gateway, "DELETE", f"servers/{kind}", expect=204)
    api(gateway, "GET", f"servers/{kind}", expect=404)
    assert kind not in [server["name"] for server in gateway.status()["servers"]]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "servers", remote("wiki", "http://127.0.0.1:1")),
        ("PUT", "servers/wiki", remote("wiki", "http://127.0.0.1:1")),
        ("DELETE", "servers/mock", None),
        ("PATCH", "users/bob", {"admin": True}),
        ("DELETE", "users/bob", None),
        ("PUT", "roles/staff", {"allow": ["*"]}),
        ("DELETE", "users/bob/keys/bob", None),
    ],
)
def test_what_a_file_declares_is_read_only(gateway, method, path, body):
    assert "remora.yaml:" in api(gateway, method, path, body, expect=409)["error"]


@pytest.mark.parametrize(
    "settings",
    [
        {"type": "stdio", "command": ["true"]},
        {"type": "remote", "url": "http://127.0.0.1:1/${WIKI_TOKEN}"},
        {"type": "remote", "url": "http://127.0.0.1:1", "headers": {"A": "encrypted:YWJj"}},
        {
            "type": "remote",
            "url": "http://127.0.0.1:1",
            "auth": {"type": "bearer", "token_env": "X"},
        },
        {"type": "remote", "url": "https://127.0.0.1:1", "tls": {"ca_file": "ca.pem"}},
        {"type": "openapi", "spec": "./remora.yaml"},
        {"type": "stdio", "enabled": False, "image": "a", "volumes": ["./data:/data"]},
        {"type": "stdio", "enabled": False, "image": "a", "network": "host"},
        {"type": "stdio", "enabled": False, "image": "a", "cap_add": ["CHOWN"]},
        {"type": "stdio", "enabled": False, "image": "a", "egress": ["127.0.0.1:2375"]},
        {"type": "stdio", "image": "a", "egress": ["*"], "extra_hosts": ["a:::ffff:127.0.0.1"]},
        {"type": "stdio", "enabled": False, "build": {"context": "."}},
    ],
)
def test_what_reaches_into_the_host_belongs_in_a_file(gateway, settings):
    before = managed(gateway)
    refusal = api(gateway, "POST", "servers", {"name": "new", **settings}, expect=400)
    assert "belongs in a hand-written file" in refusal["error"]
    assert managed(gateway) == before


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "servers", "{", 400, "JSON"),
        ("POST", "servers", [], 400, "`name`"),
        ("POST", "servers", {"name": "Bad Name", "type": "remote", "url": "http://a"}, 400, "name"),
        ("POST", "users", {"name": "x", "rolls": []}, 400, "roles"),
        ("POST", "users", {"name": "x", "roles": ["nobody"]}, 400, "nobody"),
        ("POST", "users", {"name": "x", "password": ""}, 400, "empty"),
        ("POST", "users", {"name": "x", "password": "p" * 80}, 400, "shorter"),
        ("PUT", "users/x", {"name": "y"}, 400, "cannot be changed"),
        ("PUT", "users/x", {}, 404, "user `x`"),
        ("POST", "users/x/keys", {"name": "k"}, 404, "user `x`"),
        ("POST", "users/bob/keys", {}, 400, "`name`"),
        ("POST", "servers/x/stop", None, 404, "server `x`"),
        ("GET", "servers/x/stderr", None, 404, "server `x`"),
        ("GET", "servers/mock/client/emacs", None, 404, "claude-code"),
        ("GET", "servers/mock/stop", None, 405, "POST"),
        ("DELETE", "servers", None, 405, "GET, POST"),
    ],
)
def test_a_bad_request_is_told_why(gateway, method, path, body, status, words):
    assert words in api(gateway, method, path, body, expect=status)["error"]


def test_a_user_a_role_and_a_key_from_first_to_last(gateway):
    name = "Zoë & co?"
    path = f"users/{quote(name, safe='')}"
    api(gateway, "POST", "roles", {"name": "guests", "allow": ["mock/inspect"]}, expect=201)
    entry = {"name": name, "roles": ["guests"], "password": "correct horse"}
    assert api(gateway, "POST", "users", entry, expect=201)["password_hash"] == "***"
    issued = api(gateway, "POST", f"{path}/keys", {"name": "laptop"}, expect=201)
    assert issued["last_used"] is None and issued["scopes"] == ["mcp"]
    assert gateway.http(key=issued["key"]).names() == ["mock__inspect"]
    gateway.close_clients()
    [listed] = eventually(
        lambda: [it for it in api(gateway, "GET", f"{path}/keys")["keys"] if it["last_used"]]
    )
    assert "key" not in listed

    api(gateway, "PUT", path, api(gateway, "GET", path))
    [stored] = [it for it in yaml.safe_load(managed(gateway))["users"] if it["name"] == name]
    assert bcrypt.checkpw(b"correct horse", stored["password_hash"].encode())
    assert issued["key"] not in managed(gateway) + gateway.log
    assert mcp_status(gateway, issued["key"]) != 401

    assert name in api(gateway, "DELETE", "roles/guests", expect=409)["error"]
    api(gateway, "DELETE", f"{path}/keys/laptop", expect=204)
    assert mcp_status(gateway, issued["key"]) == 401
    api(gateway, "DELETE", path, expect=204)
    api(gateway, "DELETE", "roles/guests", expect=204)
    assert "root revoked key `laptop`" in gateway.log


def test_an_admin_cannot_lock_themselves_out(gateway):
    entry = {"name": "ops", "admin": True, "keys": [key("ops", scopes=["admin"])]}
    api(gateway, "POST", "users", entry, expect=201)
    for method, body in [("DELETE", None), ("PATCH", {"admin": False})]:
        response = fetch(f"{gateway.url}/api/users/ops", body, method=method, key=key_of("ops"))
        assert response.status == 409
    api(gateway, "DELETE", "users/ops", expect=204)


def test_concurrent_writes_lose_nothing(gateway):
    def issue(number):
        return api(gateway, "POST", "users/boss/keys", {"name": f"k{number}"}, expect=201)["key"]

    with ThreadPoolExecutor(12) as pool:
        secrets = list(pool.map(issue, range(24)))
    assert len(api(gateway, "GET", "users/boss/keys")["keys"]) == 25
    assert 401 not in {mcp_status(gateway, secret) for secret in secrets}


def test_a_stop_survives_a_restart(remora):
    remora.serve(CONFIG)
    assert api(remora, "POST", "servers/mock/stop")["state"] == "stopped"
    remora.restart()
    assert api(remora, "GET", "servers/mock")["state"] == "stopped"
    api(remora, "POST", "servers/mock/start")
    remora.wait_for("mock")


def test_a_fault_in_the_files_does_not_hold_up_a_revocation(remora):
    remora.serve(CONFIG)
    secret = api(remora, "POST", "users/bob/keys", {"name": "lost"}, expect=201)["key"]
    remora.write("servers: [")
    eventually(lambda: api(remora, "GET", "status")["config_error"])
    api(remora, "DELETE", "users/bob/keys/lost", expect=204)
    assert mcp_status(remora, secret) == 401


def test_the_key_of_a_removed_user_is_refused_and_can_be_revoked(remora):
    remora.serve(CONFIG, env={"WIKI_TOKEN": "value-of-the-variable"})
    secret = api(remora, "POST", "users/bob/keys", {"name": "left"}, expect=201)["key"]
    remora.reload(CONFIG | {"users": [ROOT]})
    assert mcp_status(remora, secret) == 401
    api(remora, "DELETE", "users/bob/keys/left", expect=204)
    remora.reload(CONFIG)
    assert mcp_status(remora, secret) == 401


def test_read_only_turns_every_write_off(remora):
    remora.serve({**CONFIG, "admin": {"read_only": True}})
    for path in ["roles", "users/bob/keys", "servers/mock/stop"]:
        assert "read_only" in api(remora, "POST", path, {"name": "new"}, expect=403)["error"]
    assert api(remora, "GET", "roles")["roles"][0]["name"] == "staff"
    assert managed(remora) == ""


def test_a_proxy_may_leave_its_prefix_on(remora):
    remora.serve({**CONFIG, "public_url": "https://mcp.example.com/gateway"})
    path = "/gateway/api/servers/mock/client/cursor"
    setup = fetch(remora.url + path, key=key_of("root")).json()
    assert '"url": "https://mcp.example.com/gateway/mcp/mock"' in setup["text"]
