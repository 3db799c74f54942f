"""A sign-in link is finished only by its own user."""

import hashlib

import pytest
import yaml
from playwright.sync_api import expect

from harness import eventually, fetch, text
from harness.browser import PASSWORD, fill, follow, person, press
from harness.oauth import Login, browse
from harness.users import key, key_of, user

BOBS_KEYS = [
    key("bob"),
    key("bob-allow", allow=["notes/*"]),
    key("bob-deny", deny=["notes/purge"]),
    key("bob-metrics", scopes=["metrics"]),
]
USERS = [
    person("ann", allow=["*"]),
    person("bob", allow=["*"], keys=BOBS_KEYS),
    *(
        person(name, admin=True, allow=["*"], keys=[key(name, scopes=["admin"])])
        for name in ("root", "boss")
    ),
]
# A provider's consent page posts a form, whose answer is the redirect.
CONSENT = """link => {
    const form = Object.assign(document.createElement("form"), {method: "post"});
    form.action = link.split("?")[0].replace("127.0.0.1", "localhost");
    for (const [name, value] of new URL(link).searchParams) {
        form.append(Object.assign(document.createElement("input"), {name, value}));
    }
    document.body.appendChild(form).submit();
}"""


def configure(remora, provider):
    servers = [provider.entry(per_user=True), provider.entry("shared")]
    remora.write({"listen": "127.0.0.1:0", "servers": servers, "users": USERS})
    return remora


def start(remora, caller, server="notes", **body):
    """The route of a new login, and where the provider sends whoever consents to it."""
    route = f"{remora.url}/api/servers/{server}/login"
    started = fetch(route, body, key=key_of(caller)).json()
    return f"{route}/{started['id']}", browse(started["url"]).headers["location"]


def session_of(remora, name):
    answer = browse(f"{remora.url}/login", {"username": name, "password": PASSWORD})
    return {"Cookie": answer.headers["set-cookie"].split(";")[0]}


def bearer(name):
    return {"Authorization": f"Bearer {key_of(name)}"}


def bobs_account(remora):
    client = remora.http("/mcp/notes", key=key_of("bob"))
    return eventually(lambda: client.ask("whoami"))


def test_nobody_else_finishes_bobs_link(remora, provider):
    route, redirect = start(configure(remora, provider).serve(), "bob")

    assert browse(redirect).status_code == 401
    assert browse(redirect, {"key": "wrong"}).status_code == 401
    assert browse(redirect, {"key": "two\nlines"}).status_code == 401
    for other in ("ann", "root"):
        page = browse(redirect, headers=session_of(remora, other))
        assert page.status_code == 403 and "not yours" in page.text
    for other in ("ann", "root", "bob-allow", "bob-deny", "bob-metrics"):
        assert browse(redirect, headers=bearer(other)).status_code == 403, other
        assert browse(redirect, {"key": key_of(other)}).status_code == 403, other

    assert not provider.asked("/token")
    assert fetch(route, key=key_of("bob")).json()["state"] == "waiting"
    assert "needs a sign-in" in text(remora.http("/mcp/notes", key=key_of("bob")).call("whoami"))


def test_the_code_of_a_refused_browser_is_not_kept_for_the_owner(remora, provider):
    route, anns = start(configure(remora, provider).serve(), "bob")
    assert browse(anns, headers=session_of(remora, "ann")).status_code == 403
    state_alone = f"{remora.url}/oauth/callback?state={route.rpartition('/')[2]}"
    assert "no code" in browse(state_alone, headers=bearer("bob")).text
    assert not provider.asked("/token")


@pytest.mark.parametrize("starter", ["bob", "bob-allow", "root"])
@pytest.mark.parametrize("proof", ["session", "header", "form"])
def test_bob_finishes_his_link_after_being_asked_who_he_is(remora, provider, starter, proof):
    _, redirect = start(configure(remora, provider).serve(), starter, user="bob")
    assert browse(redirect).status_code == 401
    options = {
        "session": {"headers": session_of(remora, "bob")},
        "header": {"headers": bearer("bob")},
        "form": {"form": {"key": key_of("bob")}, "headers": session_of(remora, "ann")},
    }
    assert "for the user bob" in browse(redirect, **options[proof]).text
    assert bobs_account(remora) == provider.person


@pytest.mark.parametrize("proof", ["session", "password", "key"])
def test_a_browser_comes_back_from_another_site(remora, provider, tab, proof):
    route = f"{configure(remora, provider).serve().url}/api/servers/notes/login"
    link = fetch(route, {}, key=key_of("bob")).json()["url"]
    page = tab(remora, "bob" if proof == "session" else None)
    # To a browser, localhost is another site than 127.0.0.1.
    page.goto(f"http://localhost:{provider.port}/jwks")
    with page.expect_navigation():
        page.evaluate(CONSENT, link)
    if proof == "password":
        follow(page, "Use a password instead")
        fill(page, username="bob", password=PASSWORD)
        press(page, "Sign in")
    elif proof == "key":
        fill(page, key=key_of("bob"))
        press(page, "Finish the sign-in")
    expect(page.locator("body")).to_contain_text("signed in to notes for the user bob")


def test_a_shared_link_belongs_to_the_admin_who_started_it(remora, provider):
    _, redirect = start(configure(remora, provider).serve(), "root", "shared")
    assert browse(redirect).status_code == 401
    for other in ("ann", "boss"):
        assert browse(redirect, headers=session_of(remora, other)).status_code == 403
    assert not provider.asked("/token")
    assert browse(redirect, headers=bearer("root")).status_code == 200
    remora.wait_for("shared")


def test_an_empty_form_is_no_key_even_if_the_hash_of_nothing_is_registered(remora, provider):
    _, redirect = start(configure(remora, provider).serve(), "bob", "notes")
    unset = {"name": "unset", "sha256": hashlib.sha256(b"").hexdigest()}
    assert fetch(f"{remora.url}/api/users/bob/keys", unset, key=key_of("root")).status == 201
    assert browse(redirect, {"key": ""}).status_code == 401
    assert not provider.asked("/token")


def test_only_its_starter_follows_a_login_or_pastes_into_it(remora, provider):
    route, redirect = start(configure(remora, provider).serve(), "bob")
    paste = {"redirect": redirect}
    for other in ("ann", "root"):
        assert fetch(route, key=key_of(other)).status == 404
        assert fetch(route, paste, key=key_of(other)).status == 404
        page = browse(route.replace("/api", ""), headers=session_of(remora, other))
        assert "somebody else started it" in page.text
    assert fetch(route.replace("/notes/", "/shared/"), paste, key=key_of("bob")).status == 404
    assert fetch(route, paste, key=key_of("bob-allow")).status == 403
    assert not provider.asked("/token")
    assert fetch(route, paste, key=key_of("bob")).json()["state"] == "done"


@pytest.mark.parametrize(("name", "server"), [("bob", "notes"), ("root", "shared")])
def test_a_link_stays_with_its_account_when_the_name_changes_hands(remora, provider, name, server):
    route, redirect = start(configure(remora, provider).serve(), name, server)
    files = yaml.safe_load(remora.config.read_text())
    others = [one for one in USERS if one["name"] != name]
    newcomer = user(name, admin=True, keys=[key("newcomer", scopes=["mcp", "admin"])])
    remora.reload(files | {"users": others})
    remora.reload(files | {"users": [*others, newcomer]})

    assert fetch(route, key=key_of("newcomer")).status == 404
    assert fetch(route, {"redirect": redirect}, key=key_of("newcomer")).status == 404
    assert "a user who has left" in browse(redirect, headers=bearer("newcomer")).text
    assert not provider.asked("/token")
    own = {"user": name} if server == "notes" else {}
    own_route, own_redirect = start(remora, "newcomer", server, **own)
    assert browse(own_redirect, headers=bearer("newcomer")).status_code == 200
    assert fetch(own_route, key=key_of("newcomer")).json()["state"] == "done"

    remora.reload(files)
    assert fetch(route, key=key_of(name)).json()["state"] == "waiting"
    assert browse(redirect, headers=bearer(name)).status_code == 200


@pytest.mark.parametrize("daemon", [True, False])
@pytest.mark.parametrize("proof", ["key", "paste"])
def test_the_commands_link_for_a_user_takes_their_key_or_a_paste(remora, provider, daemon, proof):
    configure(remora, provider)
    if daemon:
        remora.serve()
    with Login(remora, "notes", "--user", "bob") as login:
        redirect = login.consent()
        page = browse(redirect)
        assert page.status_code == 401 and ("Use a password" in page.text) == daemon
        assert browse(redirect, {"key": key_of("ann")}).status_code == 403
        assert not provider.asked("/token")
        if proof == "key":
            assert browse(redirect, {"key": key_of("bob")}).status_code == 200
        else:
            login.paste(redirect)
        login.end()
    assert remora.run("call", "notes__whoami", "--user", "bob").stdout.strip() == provider.person


def test_the_commands_own_listener_checks_the_host_and_the_origin(remora, provider):
    with Login(configure(remora, provider), "shared") as login:
        redirect = login.consent()
        for headers in ({"Origin": "http://localhost:1"}, {"Host": "rebound.example.com"}):
            assert browse(redirect, headers=headers).status_code == 403
        assert not provider.asked("/token")
        assert browse(redirect).status_code == 200
        login.end()
