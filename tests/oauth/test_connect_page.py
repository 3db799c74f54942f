"""Who can open `/connect/{server}`, and what it shows them."""

import pytest
from playwright.sync_api import expect

from harness import eventually, fetch
from harness.browser import PASSWORD, fill, follow, person, press
from harness.connect import ConnectPage
from harness.console import Console
from harness.peers import inspect, mock
from harness.users import key, key_of, user

LOCAL = mock() | {"env": {"TOKEN": "${user:token}"}}
KEYS = [
    key("ann"),
    key("allow", allow=["mock/*"]),
    key("deny", deny=["mock/crash"]),
    key("metrics", scopes=["metrics"]),
    key("expired", expires="2020-01-01"),
]
PHONE = {"viewport": {"width": 340, "height": 640}, "java_script_enabled": False}


def config(**ann):
    users = [person("ann", **{"keys": KEYS} | ann), person("bob")]
    servers = [LOCAL, LOCAL | {"name": "other"}]
    return {"servers": servers, "users": users, "admin": {"read_only": True}}


def token_of(remora, name):
    return inspect(remora.http(key=key_of(name)), "mock__inspect")["env"]["TOKEN"]


def test_only_a_key_that_does_not_narrow_opens_it(remora):
    remora.serve(config())
    statuses = {"allow": 403, "deny": 403, "metrics": 403, "expired": 401, "wrong": 401}
    for name, status in statuses.items():
        page = ConnectPage(remora, "mock", name)
        assert (page.opened.status_code, page.get().status_code) == (status, 401), name
    assert ConnectPage(remora, "mock", "ann").fields() == ["token"]


def test_a_key_is_no_console_session_and_opens_no_other_page(remora):
    page = ConnectPage(remora.serve(config(admin=True)), "mock", "ann")
    assert page.browser.get(remora.url + "/users").url.path == "/login"
    [(name, proof)] = page.browser.cookies.items()
    assert key_of("ann") not in proof
    for other, path, status in [
        (name.replace("mock", "other"), "/connect/other", 401),
        (name.replace("connect_mock", "session"), "/users", 303),
        (name, "/connect/mock", 200),
    ]:
        assert fetch(remora.url + path, headers={"Cookie": f"{other}={proof}"}).status == status
    assert page.submit("/leave").status_code == 401


@pytest.mark.parametrize("keys", [[key("new")], [key("ann", allow=["mock/*"])]], ids=str)
def test_the_proof_ends_when_its_key_is_removed_or_narrowed(remora, keys):
    page = ConnectPage(remora.serve(config()), "mock", "ann")
    form = {"csrf": page.token(), "token": "late"}
    remora.reload(config(keys=keys))
    assert page.browser.post(page.url, data=form).status_code == 401
    assert not (remora.state / "given-secrets.json").exists()


@pytest.mark.parametrize("proof", ["key", "session"])
def test_forged_and_framed_forms_fail(remora, proof):
    remora.serve(config())
    ann, bob = (ConnectPage(remora, "mock", **{proof: name}) for name in ("ann", "bob"))
    assert "frame-ancestors 'none'" in ann.get().headers["content-security-policy"]
    for token in ("", "made-up", bob.token()):
        for action in ("", "/remove", "/login"):
            form = {"csrf": token, "token": "forged", "secret": "token"}
            assert ann.browser.post(ann.url + action, data=form).status_code == 403
    for form in ({"csrf": ann.token(), "token": "forged"}, {"key": key_of("bob")}):
        for headers in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://localhost:1"}):
            assert ann.browser.post(ann.url, data=form, headers=headers).status_code == 403
    ann.browser.get(ann.url, params={"csrf": ann.token(), "token": "forged"})
    assert not (remora.state / "given-secrets.json").exists()


def test_whoever_opens_the_link_connects_only_themselves(remora):
    remora.serve(config())
    ConnectPage(remora, "mock", session="bob").give(token="of-bob", user="ann")
    assert token_of(remora, "bob") == "of-bob"
    assert remora.http(key=key_of("ann")).call("mock__inspect")["isError"]


def test_a_secret_is_replaced_and_removed_and_the_files_win(remora):
    page = ConnectPage(remora.serve(config()), "mock", "ann")
    page.give(token="first")
    assert "second" not in page.give(token="second").text
    assert page.submit(token="  ").status_code == 400
    assert token_of(remora, "ann") == "second"

    remora.reload(config(secrets={"token": "written"}))
    assert token_of(remora, "ann") == "written"
    assert "that value wins" in page.get().text and "written" not in page.get().text
    assert (page.fields(), page.submit(token="third").status_code) == ([], 409)
    remora.reload(config())
    assert token_of(remora, "ann") == "second"

    assert page.submit("/remove", secret="token").status_code == 200
    assert remora.http(key=key_of("ann")).names() == []


def test_a_secret_may_have_the_name_of_one_of_the_forms_fields(remora):
    server = mock() | {"env": {"A_TOKEN": "${user:key}", "B_TOKEN": "${user:csrf}"}}
    page = ConnectPage(remora.serve({"servers": [server], "users": [user("ann")]}), "mock", "ann")
    page.give(key="one", csrf=[page.token(), "two"])
    env = inspect(remora.http(key=key_of("ann")), "mock__inspect")["env"]
    assert (env["A_TOKEN"], env["B_TOKEN"]) == ("one", "two")


def test_one_user_cannot_keep_the_gateway_reloading(remora):
    page = ConnectPage(remora.serve(config()), "mock", "ann")
    eventually(lambda: page.submit(token="again").status_code == 429)
    ConnectPage(remora, "mock", "bob").give(token="of-bob")


def test_the_console_links_to_it(remora):
    ann = Console(remora.serve(config()), "ann")
    assert 'href="/connect/mock"' in ann.page("/")
    ConnectPage(remora, "mock", "ann").give(token="t")
    assert 'href="/connect/mock"' not in ann.page("/")
    assert 'href="/connect/mock"' in ann.page("/servers/mock")


def test_the_proof_finishes_no_other_sign_in(remora, provider):
    servers = [provider.entry(per_user=True), provider.entry("diary", per_user=True)]
    remora.serve({"servers": servers, "users": [user("ann"), user("bob")]})
    ann = ConnectPage(remora, "notes", "ann")
    for name, server in [("bob", "notes"), ("ann", "diary")]:
        link = fetch(f"{remora.url}/api/servers/{server}/login", {}, key=key_of(name)).json()["url"]
        assert ann.browser.get(link).status_code == 401
    assert not provider.asked("/token")


def test_a_redirect_that_does_not_load_is_pasted(remora, provider):
    remora.serve({"servers": [provider.entry(per_user=True)], "users": [user("ann"), user("bob")]})
    ann, bob = (ConnectPage(remora, "notes", name) for name in ("ann", "bob"))
    started = ann.browser.post(
        f"{ann.url}/login", data={"csrf": ann.token()}, follow_redirects=False
    )
    redirect = fetch(started.headers["location"]).headers["Location"]
    assert bob.submit("/paste", redirect=redirect).status_code == 404
    assert "You are signed in" in ann.submit("/paste", redirect=redirect).text


def test_it_never_shows_the_servers_address(remora, provider, closed_port):
    server = provider.entry(per_user=True) | {"url": closed_port.url}
    page = ConnectPage(remora.serve({"servers": [server], "users": [user("ann")]}), "notes", "ann")
    failed = page.submit("/login")
    assert failed.status_code == 502 and "127.0.0.1" not in failed.text + page.get().text
    eventually(lambda: "a sign-in failed" in remora.log)


@pytest.mark.parametrize("proof", ["key", "password"])
def test_it_works_on_a_phone_without_scripts(remora, provider, tab, proof, tmp_path):
    server = provider.entry(per_user=True) | {"headers": {"X-Key": "${user:notes_key}"}}
    remora.serve({"servers": [server | {"display_name": "My <notes>"}], "users": [person("ann")]})
    page = tab(remora, path="/connect/notes", **PHONE)
    page.screenshot(path=tmp_path / "key.png")
    if proof == "key":
        fill(page, key=f" {key_of('ann')} ")
        press(page, "Continue with the key")
    else:
        follow(page, "Sign in to Remora")
        fill(page, username="ann", password=PASSWORD)
        press(page, "Sign in")
    expect(page.get_by_role("heading")).to_have_text("Connect My <notes>")
    page.get_by_label("notes_key").fill("of-ann")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("not connected yet")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    page.screenshot(path=tmp_path / "saved.png", full_page=True)
    press(page, "Sign in to notes")
    expect(page.locator("body")).to_contain_text("signed in to notes for the user ann")
    assert remora.http(key=key_of("ann")).ask("notes__whoami") == provider.person
