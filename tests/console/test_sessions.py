"""Signing in to the console, its cookies and its guards, over plain HTTP."""

import re
from urllib.parse import urlencode

import pytest

from harness import eventually, fetch
from harness.browser import PASSWORD, person
from harness.peers import mock

USERS = [person("ada", admin=True), person("bob"), {"name": "keyless"}]
CONFIG = {"servers": [mock()], "users": USERS, "trusted_proxies": ["127.0.0.1"]}


def post(remora, path, headers=None, **form):
    headers = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
    return fetch(remora.url + path, urlencode(form), headers=headers)


def attempt(remora, name, password, address):
    headers = {"X-Forwarded-For": address}
    return post(remora, "/login", headers, username=name, password=password)


class Session:
    def __init__(self, remora, name):
        self.remora = remora
        self.answer = post(remora, "/login", username=name, password=PASSWORD)
        self.cookie = {"Cookie": self.answer.headers["Set-Cookie"].split(";")[0]}
        self.csrf = re.search(r'name="csrf" value="([^"]+)"', self.get("/").text)[1]

    def get(self, path):
        return fetch(self.remora.url + path, headers=self.cookie)

    def post(self, path, headers=None, **form):
        return post(self.remora, path, self.cookie | (headers or {}), **{"csrf": self.csrf} | form)


@pytest.fixture(scope="module")
def served(module_remora):
    return module_remora.serve(CONFIG)


def test_a_stranger_is_sent_to_sign_in(gateway):
    assert fetch(gateway.url + "/").headers["Location"] == "/login"
    assert fetch(gateway.url + "/log?user=a").headers["Location"] == "/login?next=%2Flog%3Fuser%3Da"
    assert post(gateway, "/servers/mock/stop").headers["Location"] == "/login"
    assert fetch(gateway.url + "/.well-known/anything").json() == {
        "error": "There is no such route"
    }
    assert "login?token" not in gateway.log


def test_the_cookie_and_the_policy_are_strict(gateway):
    ada = Session(gateway, "ada")
    assert "HttpOnly; SameSite=Lax" in ada.answer.headers["Set-Cookie"]
    headers = ada.get("/").headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and headers["Cache-Control"] == "no-store"
    assert ada.get("/api/status").status == 401, "the API takes no cookie"
    name, _, token = ada.cookie["Cookie"].partition("=")
    ada.cookie = {"Cookie": f"{name}={token[:20]}{token[20:].swapcase()}"}
    assert ada.get("/").status == 303


@pytest.mark.parametrize(
    "target", ["//example.com", "/\\example.com", "https://example.com", "/\t/a"]
)
def test_a_sign_in_leads_nowhere_else(gateway, target):
    answer = post(gateway, "/login", username="bob", password=PASSWORD, next=target)
    assert answer.headers["Location"] == "/"


def test_a_form_must_come_from_the_sessions_own_page(gateway):
    ada, other = Session(gateway, "ada"), Session(gateway, "ada")
    elsewhere = {"Sec-Fetch-Site": "same-site"}
    assert ada.post("/servers/mock/stop", csrf="").status == 403
    assert ada.post("/servers/mock/stop", csrf=other.csrf).status == 403
    assert ada.post("/servers/mock/stop", elsewhere).status == 403
    assert ada.get("/servers/mock/stop").status == 404
    assert post(gateway, "/login", elsewhere, username="ada", password=PASSWORD).status == 403
    assert gateway.server("mock")["state"] != "stopped"


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("/servers/mock/stop", {}),
        ("/servers/mock/restart", {}),
        ("/servers/mock/delete", {}),
        ("/new/users", {"name": "eve", "admin": "on"}),
        ("/users/bob/edit", {"admin": "on"}),
        ("/users/ada/keys", {"name": "mine"}),
        ("/users/ada/keys/ada/delete", {}),
        ("/users/ada/password", {"password": "mine"}),
        ("/users/bob/keys", {"name": "wider", "scopes": "metrics"}),
        ("/access", {"switch": '["bob", "mock/echo", true]'}),
    ],
)
def test_only_an_admin_manages(gateway, path, form):
    assert Session(gateway, "bob").post(path, **form).status == 403
    assert not (gateway.state / "managed.yaml").exists()


def test_a_failure_does_not_tell_which_names_exist(gateway):
    def answer(name):
        response = attempt(gateway, name, PASSWORD if name != "bob" else "wrong", "192.0.2.1")
        return response.status, response.text.replace(f'"{name}"', "")

    assert answer("bob") == answer("keyless") == answer("nobody")
    assert answer("bob")[0] == 401


def test_guesses_are_throttled_by_address_and_by_name(remora):
    remora.serve(CONFIG)
    assert {attempt(remora, "ada", PASSWORD, "192.0.2.1").status for _ in range(25)} == {303}
    statuses = [attempt(remora, "ada", "guess", "192.0.2.1").status for _ in range(13)]
    assert statuses[:10] == [401] * 10 and 429 in statuses
    assert attempt(remora, "ada", PASSWORD, "192.0.2.2").status == 303

    for name in ["bob", "nobody"]:
        answers = [attempt(remora, name, "guess", f"198.51.100.{host}") for host in range(25)]
        assert [answer.status for answer in answers[:20]] == [401] * 20
        assert any(answer.status == 429 and answer.headers["Retry-After"] for answer in answers)


def test_a_session_outlives_a_restart_but_not_a_sign_out_or_its_user(remora):
    remora.serve(CONFIG)
    ada, gone, bob = (Session(remora, name) for name in ["ada", "ada", "bob"])
    gone.post("/logout")
    remora.restart()
    assert [session.get("/").status for session in (ada, gone, bob)] == [200, 303, 200]
    remora.reload({**CONFIG, "users": [person("ada")]})
    assert (ada.get("/users").status, bob.get("/").status) == (403, 303)


def test_a_read_only_console_writes_yaml(remora):
    ada = Session(remora.serve({**CONFIG, "admin": {"read_only": True}}), "ada")
    assert "/servers/mock/stop" not in ada.get("/").text
    assert ada.post("/servers/mock/stop").status == 403
    answer = ada.post("/new/roles", name="guests", allow="mock/echo")
    assert answer.status == 403 and "roles:\n- name: guests\n  allow:\n  - mock/echo" in answer.text


def test_an_edit_does_not_free_a_user_who_may_use_nothing(remora):
    ada = Session(remora.serve(CONFIG), "ada")
    assert ada.post("/new/users", name="cleo", rest="allow: []").status == 303
    assert "allow: []" in ada.get("/users/cleo/edit").text


def test_an_entry_that_a_file_has_displaced_can_be_deleted(remora):
    ada = Session(remora.serve(CONFIG), "ada")
    ada.post("/new/users", name="cleo")
    remora.reload({**CONFIG, "users": [*USERS, person("cleo")]})
    assert 'action="/users/cleo/delete"' in ada.get("/").text
    assert ada.post("/users/cleo/delete").status == 303
    assert "Left out" not in ada.get("/").text


def test_no_yaml_is_offered_that_a_file_would_refuse(remora, remote_mock):
    ada = Session(remora.serve(CONFIG), "ada")
    ada.post("/new/servers", kind="remote", name="added", url=remote_mock().url)
    eventually(lambda: remora.server("added")["tools"])
    answer = ada.post("/access", switch='["bob", "added/echo", false]')
    assert answer.status == 409 and "A file cannot name" in answer.text
    assert "<pre>" not in answer.text


def test_links_follow_the_public_url(remora):
    remora.serve({**CONFIG, "public_url": "https://mcp.example.com/gateway"})
    headers = {"Host": "mcp.example.com"}
    answer = post(remora, "/gateway/login", headers, username="ada", password=PASSWORD)
    assert answer.headers["Location"] == "/gateway/" and "Secure" in answer.headers["Set-Cookie"]
    links = re.findall(r'(?:href|src|action)="(/[^"]*)"', Session(remora, "ada").get("/").text)
    assert links and all(link.startswith("/gateway/") for link in links)
