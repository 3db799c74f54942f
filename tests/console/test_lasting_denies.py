"""No edit through the API or the console drops a deny unasked."""

import pytest

from harness import eventually, fetch
from harness.browser import person
from harness.console import Console
from harness.users import key, key_of

ROOT = person("root", admin=True, allow=["*"], keys=[key("root", scopes=["admin"])])


def api(remora, method, path, body=None, expect=200):
    response = fetch(f"{remora.url}/api/{path}", body, method=method, key=key_of("root"))
    assert response.status == expect, response.text
    return response.json() if response.text else None


@pytest.fixture
def server(remora, remote_mock):
    """A managed server, with a managed role, user and key that each deny one of its tools."""
    entry = remote_mock(tools=["a", "b", "c", "d"]).entry("m")
    remora.serve({"users": [ROOT]})
    api(remora, "POST", "servers", entry, 201)
    api(remora, "POST", "roles", {"name": "staff", "allow": ["*", "m/a"], "deny": "m/a"}, 201)
    deny = [{"match": "m/b", "read_only": False}]
    ann = {"name": "ann", "roles": ["staff"], "deny": deny, "keys": [key("ann", deny=["m/c"])]}
    api(remora, "POST", "users", ann, 201)
    return entry


def test_denies_outlive_their_server_and_allows_do_not(remora, server):
    api(remora, "DELETE", "servers/m", expect=204)
    assert api(remora, "GET", "roles/staff")["allow"] == ["*"]
    for place in (str(remora.status()["warnings"]), Console(remora, "root").page("/")):
        assert all(f"deny m/{tool}" in place for tool in "abc")

    # Such a deny blocks no other edit, but a new one is still taken for a typo.
    api(remora, "PATCH", "roles/staff", {"rate_limit": "100/min"})
    api(remora, "PUT", "users/ann", api(remora, "GET", "users/ann"))
    api(remora, "PATCH", "roles/staff", {"deny": ["m/a", "n/a"]}, 400)

    remora.restart()
    api(remora, "POST", "servers", server, 201)
    client = remora.http(key=key_of("ann"))
    assert eventually(client.names) == ["m__d"]
    assert remora.status()["warnings"] == []


def test_a_deny_that_would_not_be_saved_is_refused(remora, server):
    ann = api(remora, "GET", "users/ann")
    ann["keys"][0]["deny"].append("m/d")
    assert "revoke the key" in api(remora, "PUT", "users/ann", ann, 400)["error"]

    form = {"name": "staff", "allow": "*", "deny": "m/d", "rest": "deny: [m/a]"}
    answer = Console(remora, "root").submit("/roles/staff/edit", **form)
    assert answer.status == 400 and "keep one list" in answer.text
    assert api(remora, "GET", "roles/staff")["deny"] == "m/a"


def test_can_i_knows_that_a_server_is_stopped(remora, server):
    remora.run("can-i", "ann", "m/d")
    api(remora, "POST", "servers/m/stop")
    assert "stopped" in remora.run("can-i", "ann", "m/d", expect=1).stdout
