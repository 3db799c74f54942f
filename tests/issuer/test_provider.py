"""Signing in to the console and the consent page through `oidc`."""

from datetime import datetime, timedelta
from urllib.parse import urlencode

import pytest

from harness import fetch
from harness.admin_api import ROOT, api, is_accepted
from harness.glewlwyd import Glewlwyd
from harness.issuer import App, Person
from harness.oauth import browse, fields, oidc_provider
from harness.peers import mock
from harness.users import user

SECRET = "the-secret-of-the-gateway"
READERS = [{"name": "readers", "allow": ["mock/count"]}]
ADA = {"name": "ada", "admin": True, "allow": ["mock/echo"]}


def config(issuer, *users, **oidc):
    settings = {"issuer": issuer, "client_id": "remora", "client_secret": SECRET}
    return {
        "oauth_server": True,
        "oidc": settings | {"roles_claim": "groups"} | oidc,
        "servers": [mock(tools=["echo", "count"])],
        "roles": READERS,
        "users": [ROOT, *users],
    }


def set_out(somebody, url):
    """The provider's URL that the page at `url` leads to."""
    return somebody.open(somebody.open(url).link("/oauth/oidc/login")).location


def test_people_sign_in_through_a_real_provider(remora, tmp_path):
    with Glewlwyd(tmp_path) as glewlwyd:
        glewlwyd.add_user("ada")
        glewlwyd.add_user("guest", groups=["neighbours", "readers"])
        # Its ID tokens and user info have only the claims that are declared like this.
        claims = [
            {"name": name, "user-property": name, "type": "string", "mandatory": True}
            for name in ("username", "groups")
        ]
        glewlwyd.configure({"claims": claims})
        remora.serve(config(glewlwyd.issuer, ADA, user_claim="username", scopes=["notes"]))
        glewlwyd.add_client("remora", SECRET, f"{remora.url}/oauth/oidc/callback")
        app = App(remora)
        for name, tools in [("ada", ["mock__echo"]), ("guest", ["mock__count"])]:
            somebody = Person()
            page = somebody.open(glewlwyd.consent(set_out(somebody, app.authorize_url()), name))
            assert f"act as {name}?" in page.text
            assert remora.http(key=app.sign_in(somebody).access).names() == tools
            assert "Notes app" in somebody.open(f"{remora.url}/users/{name}").text
            assert somebody.open(f"{remora.url}/users").status == (200 if name == "ada" else 403)


@pytest.fixture(scope="module")
def issuer():
    with oidc_provider() as url:
        browse(f"{url}/users/guest", method="PUT", json={"groups": ["readers", "interns"]})
        yield url


def way_back(somebody, url, name):
    """The callback's URL, after `name` has signed in at the provider."""
    return browse(set_out(somebody, url), {"sub": name}).headers["location"]


def signed_in(remora, name):
    somebody = Person()
    page = somebody.open(way_back(somebody, f"{remora.url}/catalog", name))
    assert (page.status, page.response.url.path) == (200, "/catalog"), page.text
    return somebody


def has_session(remora, somebody):
    return somebody.open(f"{remora.url}/catalog").response.url.path == "/catalog"


def test_somebody_whom_no_file_lists_gets_a_day_and_can_end_their_grant(remora, issuer):
    app = App(remora.serve(config(issuer)))
    guest = signed_in(remora, "guest")
    token = app.sign_in(guest).access
    [grant] = api(remora, "GET", "users/guest/grants")["grants"]
    created, expires = (datetime.fromisoformat(grant[time]) for time in ("created", "expires"))
    assert timedelta(hours=23) < expires - created < timedelta(days=1)

    for path in ("/", "/log", "/analytics", "/connect", "/servers/mock"):
        assert guest.open(remora.url + path).status == 200
    [*_, end] = guest.open(f"{remora.url}/users/guest").forms
    end.action, ending = f"{remora.url}/users/guest/keys", end.action
    assert guest.submit(end, name="lasting").status >= 400
    end.action = ending
    assert guest.submit(end).status == 200 and not is_accepted(remora, token)


def test_a_role_that_is_defined_later_applies_to_those_who_have_signed_in(remora, issuer):
    app = App(remora.serve(config(issuer)))
    client = remora.http(key=app.sign_in(signed_in(remora, "guest")).access)
    assert client.names() == ["mock__count"]
    remora.reload(config(issuer) | {"roles": [*READERS, {"name": "interns", "deny": ["*"]}]})
    assert client.names() == []


@pytest.mark.parametrize(("flag", "status"), [({}, 403), ({"email_verified": True}, 200)])
def test_only_a_verified_address_opens_an_admins_session(remora, issuer, flag, status):
    remora.serve(config(issuer, ADA | {"name": "ada@home.example"}, user_claim="email"))
    browse(f"{issuer}/users/mailer", method="PUT", json={"email": "ada@home.example"} | flag)
    somebody = Person()
    assert somebody.open(way_back(somebody, f"{remora.url}/users", "mailer")).status == status


def test_somebody_with_no_role_does_not_get_in(remora, issuer):
    remora.serve(config(issuer))
    stranger = Person()
    page = stranger.open(way_back(stranger, f"{remora.url}/login", "stranger"))
    assert page.status == 403 and "knows you as stranger" in page.text
    assert not has_session(remora, stranger)


@pytest.mark.parametrize(
    ("before", "after", "oidc"),
    [
        ([user("guest")], [], {}),
        ([], [user("guest")], {}),
        ([user("guest")], [user("guest")], {"user_claim": "email"}),
    ],
    ids=["removed", "listed", "another claim"],
)
def test_a_sign_in_does_not_pass_to_another_person(remora, issuer, before, after, oidc):
    app = App(remora.serve(config(issuer, *before)))
    guest = signed_in(remora, "guest")
    token = app.sign_in(guest).access
    remora.reload(config(issuer, *after, **oidc))
    assert not is_accepted(remora, token) and not has_session(remora, guest)


def test_a_removed_user_gets_nothing_from_their_groups(remora, issuer):
    remora.serve(config(issuer, user("guest")))
    remora.reload(config(issuer))
    guest = Person()
    assert guest.open(way_back(guest, f"{remora.url}/login", "guest")).status == 403


def test_a_new_client_secret_ends_nothing(remora, issuer):
    app = App(remora.serve(config(issuer, ADA)))
    ada = signed_in(remora, "ada")
    token = app.sign_in(ada).access
    remora.reload(config(issuer, ADA, client_secret="${NOT_SET}"))
    assert is_accepted(remora, token) and has_session(remora, ada)
    assert Person().open(f"{remora.url}/oauth/oidc/login").status == 503


def test_an_answer_counts_only_in_the_browser_and_the_sign_in_that_asked(remora, issuer):
    remora.serve(config(issuer, ADA))
    ada, other = Person(), Person()
    hers, theirs = (fields(way_back(it, f"{remora.url}/login", "ada")) for it in (ada, other))
    for answer in (
        hers,
        hers | {"state": theirs["state"]},
        theirs | {"iss": "https://other.example"},
        {"state": theirs["state"], "error": "access_denied"},
    ):
        page = other.open(f"{remora.url}/oauth/oidc/callback?{urlencode(answer)}")
        assert page.status >= 400 and not has_session(remora, other)


def test_a_sign_in_ends_within_the_console(remora, issuer):
    remora.serve(config(issuer, ADA))
    ada = Person()
    page = ada.open(way_back(ada, f"{remora.url}/login?next=//other.example/", "ada"))
    assert str(page.response.url) == f"{remora.url}/"


def test_the_providers_own_tokens_need_an_audience(remora, issuer):
    well_known = f"{remora.serve(config(issuer, ADA)).url}/.well-known/oauth-protected-resource"
    client = {"client_id": "remora", "redirect_uri": "http://localhost/"}
    query = client | {"response_type": "code", "scope": "openid"}
    consent = browse(f"{issuer}/oauth2/authorize", {"sub": "ada"}, params=query)
    form = {"grant_type": "authorization_code", "client_secret": "x"}
    form["code"] = fields(consent.headers["location"])["code"]
    token = browse(f"{issuer}/oauth2/token", client | form).json()["id_token"]
    assert not is_accepted(remora, token)
    assert fetch(well_known).json()["authorization_servers"] == [remora.url]

    remora.reload(config(issuer, ADA, audience="remora"))
    assert is_accepted(remora, token)
    assert fetch(well_known).json()["authorization_servers"] == [remora.url, issuer]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"oidc": {"issuer": "https://sso.example"}}, "needs `client_id` or `audience`"),
        (
            {"oidc": {"issuer": "https://sso.example", "audience": "a", "client_secret": SECRET}},
            "`client_secret` needs a `client_id`",
        ),
        ({"oauth_server": "maybe"}, "true or false"),
        ({"oauth_server": {"allowed_redirects": ["claude.ai"]}}, "a redirect is a URL"),
        ({"oauth_server": {"allowed_redirects": ["http://nas.example"]}}, "may start with http://"),
        ({"oauth_server": {"private_hosts": ["https://nas.example"]}}, "`HOST` or `HOST:PORT`"),
        ({"oauth_server": True, "public_url": "http://nas.example"}, "over plain HTTP"),
    ],
)
def test_a_mistake_in_the_settings_is_named(remora, settings, message):
    remora.write(settings)
    done = remora.run("validate", expect=None)
    assert message in done.stdout + done.stderr and SECRET not in done.stdout + done.stderr
