"""No rule, no access: taking something out of the files or the console never grants anything."""

import pytest
import yaml

from harness import WAYS_IN, eventually, fetch
from harness.browser import person
from harness.observing import OPS
from harness.peers import mock
from harness.users import key, key_of, user

SERVERS = [mock(tools=["echo", "count"])]
BOTH = ["mock__echo", "mock__count"]
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
MEND = 'allow: ["*"]'


def config(*users, **settings):
    return {"servers": SERVERS, "users": [OPS, *users], **settings}


def without_rules(name, **settings):
    return {"name": name, "keys": [key(name)], **settings}


def api(remora, method, path, body=None, expect=200):
    response = fetch(f"{remora.url}/api/{path}", body, method=method, key=key_of("ops"))
    assert response.status == expect, response.text


def tools_of(remora, name):
    return remora.http(key=key_of(name)).names()


def is_refused(remora, secret=None):
    return fetch(remora.url + "/mcp", PING, key=secret).status == 401


def oidc(provider):
    return {"issuer": provider.issuer, "audience": "remora", "roles_claim": "groups"}


def managed(remora):
    return yaml.safe_load((remora.state / "managed.yaml").read_text())


@pytest.mark.parametrize(
    "left", [{}, {"allow": []}, {"allow": None}, {"deny": ["mock/count"]}], ids=str
)
def test_a_user_whose_last_rule_is_removed_has_nothing_by_any_way_in(remora, provider, left):
    remora.serve(config(user("ada", allow=["mock/*"]), oidc=oidc(provider))).wait_for("mock")
    clients = [remora.connect(*way, key=key_of("ada")) for way in WAYS_IN]
    clients.append(remora.http(key=provider.sign(sub="ada", aud="remora")))
    clients.append(remora.stdio("serve", "--transport", "stdio", "--user", "ada"))
    assert all(client.names() == BOTH for client in clients)

    remora.reload(config(without_rules("ada", **left), oidc=oidc(provider)))

    for client in clients:
        eventually(lambda client=client: client.names() == [])
        assert client.names("prompts") == client.names("resources") == []
        assert client.start_call("mock__echo").error().code == -32602
        assert client.start("resources/read", {"uri": "mock://notes/a"}).error()
    assert remora.run("can-i", "ada", "mock/echo", expect=1).stdout == "no: no rule allows it\n"


def test_the_api_grants_nothing_by_emptying_allow_or_deleting_the_last_role(remora):
    remora.serve(config(without_rules("ada")))
    api(remora, "POST", "roles", {"name": "staff"}, 201)
    api(remora, "POST", "users", user("bob", allow=["mock/echo"]), 201)
    assert tools_of(remora, "bob") == ["mock__echo"]
    api(remora, "PATCH", "users/bob", {"allow": None})
    api(remora, "DELETE", "roles/staff", expect=204)
    assert tools_of(remora, "ada") == tools_of(remora, "bob") == []


def test_a_key_whose_list_is_emptied_has_nothing(remora, remote_mock):
    keys = [key("empty", allow=[]), key("blank", allow=None), key("ada")]
    remora.serve(config(user("ada", keys=keys)))
    api(remora, "POST", "servers", remote_mock().entry("wiki"), 201)
    api(remora, "POST", "users/ada/keys", key("wiki", allow="wiki/echo"), 201)
    eventually(lambda: tools_of(remora, "wiki") == ["wiki__echo"])
    api(remora, "DELETE", "servers/wiki", expect=204)
    assert all(tools_of(remora, name) == [] for name in ("empty", "blank", "wiki"))
    assert tools_of(remora, "ada") == BOTH


def test_removing_anonymous_and_its_role_does_not_open_the_gateway(remora):
    roles = [{"name": "guest", "allow": ["mock/echo"]}]
    remora.serve({"servers": SERVERS, "roles": roles, "anonymous": "guest"})
    assert remora.http().names() == ["mock__echo"]
    remora.reload({"servers": SERVERS})
    assert is_refused(remora)
    remora.restart()
    assert is_refused(remora)
    remora.run("can-i", "anonymous", "mock/echo", expect=1)


def test_a_plan_knows_that_removing_the_last_user_opens_nothing(remora):
    remora.write({"servers": SERVERS, "users": [user("ada")]}, "before/remora.yaml")
    remora.write({"servers": SERVERS})
    plan = remora.run("plan", "--from", "before").stdout
    assert "ada loses" in plan and "gains" not in plan


def test_what_a_file_displaced_does_not_come_back_when_it_is_removed_there(remora, provider):
    settings = {"oidc": oidc(provider)}
    # Ada and Cy have passwords, by which they keep their accounts while their keys move.
    remora.serve(config(person("cy", keys=[]), **settings))
    api(remora, "POST", "roles", {"name": "staff", "allow": ["*"]}, 201)
    api(remora, "POST", "users", person("ada"), 201)
    api(remora, "POST", "users", user("bob", roles=["staff"]), 201)
    api(remora, "POST", "users/cy/keys", key("cy"), 201)
    narrow = {"allow": ["mock/echo"]}
    moved = [person("ada", keys=[], **narrow), person("cy", keys=[key("cy", **narrow)])]
    remora.reload(config(*moved, roles=[{"name": "staff", **narrow}], **settings))
    assert all(tools_of(remora, name) == ["mock__echo"] for name in ("ada", "bob", "cy"))

    remora.daemon.stop()
    remora.serve(config(person("cy", keys=[]), roles=[{"name": "all", "allow": ["*"]}], **settings))

    assert is_refused(remora, key_of("ada")) and is_refused(remora, key_of("cy"))
    assert tools_of(remora, "bob") == []
    assert remora.http(key=provider.sign(sub="ada", aud="remora", groups=["all"])).names() == []
    assert "user `ada` is ignored: an entry in your files took its place" in remora.log

    api(remora, "PATCH", "roles/staff", {})
    assert tools_of(remora, "bob") == BOTH
    api(remora, "DELETE", "users/cy/keys/cy", expect=204)
    api(remora, "POST", "users/cy/keys", key("cy"), 201)
    assert tools_of(remora, "cy") == BOTH
    assert managed(remora)["displaced"] == ["user ada"]


def test_a_role_that_a_condition_tests_for_cannot_vanish_unnoticed(remora, provider):
    not_for_kids = {"match": "mock/count", "when": '"kid" in user.roles'}
    family = {"name": "family", "allow": ["mock/*"], "deny": [not_for_kids]}
    remora.write(config(roles=[family]))
    assert "there is no role `kid`" in remora.run("validate", expect=1).stderr

    remora.serve(config(roles=[{"name": "kid"}], oidc=oidc(provider)))
    api(remora, "POST", "roles", family, 201)
    kid = remora.http(key=provider.sign(sub="tim", aud="remora", groups=["family", "kid"]))
    assert kid.start_call("mock__count").is_denied()
    remora.reload(config(oidc=oidc(provider)))
    assert kid.start_call("mock__count").error().code == -32602
    assert kid.ask("mock__echo", text="hi") == "hi"


def test_validate_names_each_user_who_lacks_a_rule_and_the_mend(remora):
    text = """\
roles: [{name: idle}, {name: staff, allow: ["*"]}]
users:
  - {name: ada, keys: [{name: k, key: "${ADA}"}]}
  - {name: bob, roles: [idle], deny: ["*"], keys: [{name: k, key: "${BOB}"}]}
  - {name: local}
  - {name: fine, roles: [staff], keys: [{name: k, key: "${FINE}"}]}
  - {name: scraper, keys: [{name: k, key: "${SCRAPER}", scopes: [metrics]}]}
  - {name: boss, admin: true}
  - {name: barred, allow: []}
"""
    remora.env |= {name: key_of(name) for name in ("ADA", "BOB", "FINE", "SCRAPER")}
    remora.write(text)
    said = remora.run("validate", "--strict", expect=1).stderr
    assert "2 warnings" in said and said.count(MEND) == 3
    assert "--> remora.yaml:3:" in said and "--> remora.yaml:4:" in said
    assert "note: remora.yaml:5:12: no rule allows `local` anything" in said

    remora.write(text + "oidc: {issuer: 'https://sso.example.com', audience: remora}\n")
    said = remora.run("validate").stderr
    assert "`local` anything, so their tokens get no tool" in said and "barred" not in said


def test_the_daemon_warns_once_a_user_without_a_rule_is_issued_a_key(remora):
    remora.serve(config({"name": "ada"}))
    assert remora.status()["warnings"] == []
    api(remora, "POST", "users/ada/keys", {"name": "laptop"}, 201)
    [warning] = remora.status()["warnings"]
    assert warning.startswith("remora.yaml:") and "`ada`" in warning and MEND in warning
