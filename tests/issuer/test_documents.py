"""Clients whose id is the URL of their metadata, in the shapes that real clients publish."""

import pytest

from harness.admin_api import is_accepted
from harness.browser import person
from harness.issuer import REDIRECT, App, Person
from harness.site import Site

GRANTS = ["authorization_code", "refresh_token"]
# A document's fields, and a redirect that its client asks for.
SHAPES = {
    "hosted": (
        {
            "redirect_uris": ["https://chat.example/api/mcp/auth_callback"],
            "grant_types": [*GRANTS, "urn:ietf:params:oauth:grant-type:jwt-bearer"],
            "token_endpoint_auth_method": "none",
        },
        "https://chat.example/api/mcp/auth_callback",
    ),
    "terminal": (
        {"redirect_uris": ["http://localhost/callback", "http://127.0.0.1/callback"]},
        "http://localhost:50123/callback",
    ),
    "two methods": (
        {
            "redirect_uris": ["https://chat.example/connector_platform_oauth_redirect"],
            "token_endpoint_auth_method": "private_key_jwt",
            "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
            "jwks_uri": "https://chat.example/jwks.json",
        },
        "https://chat.example/connector_platform_oauth_redirect",
    ),
    "editor": (
        {
            "redirect_uris": ["http://127.0.0.1:33418/", "https://editor.example/redirect"],
            "grant_types": [*GRANTS, "urn:ietf:params:oauth:grant-type:device_code"],
            "application_type": "native",
            "logo_uri": "https://editor.example/logo.png",
        },
        "http://127.0.0.1:33419/",
    ),
}


@pytest.fixture
def site(remora):
    """A site that the running gateway may fetch from."""
    with Site(remora.folder) as site:
        config = {"oauth_server": {"private_hosts": [site.host]}, "users": [person("ada")]}
        remora.serve(config, env=site.trust)
        yield site


def first_page(remora, client_id):
    return Person().open(App(remora, client_id).authorize_url())


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_signs_in_with_one_fetch(remora, site, shape):
    fields, redirect = SHAPES[shape]
    app = App(remora, site.publish(**fields), redirect)
    assert f"as described by {site.host}" in Person("ada").sign_in(app.authorize_url()).text
    tokens = app.sign_in(Person("ada"))
    assert is_accepted(remora, tokens.access) and app.refresh(tokens.refresh).status_code == 200
    assert site.requests == ["/client.json"]
    assert Person().open(app.authorize_url(redirect_uri="https://other.example/")).status == 400


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"client_id": "https://chat.example/client.json"}, "is not its own URL"),
        ({"token_endpoint_auth_method": "private_key_jwt"}, "the method none"),
        ({"token_endpoint_auth_method": "client_secret_post"}, "the method none"),
        ({"grant_types": ["client_credentials"]}, "authorization_code"),
        ({"redirect_uris": None}, "has no redirect_uris"),
        ({"redirect_uris": REDIRECT}, "not a client's metadata"),
        ({"padding": "x" * 20_000}, "16"),
    ],
)
def test_a_document_that_does_not_fit_is_refused(remora, site, fields, why):
    page = first_page(remora, site.publish(**fields))
    assert (page.status, page.location) == (400, None) and why in page.text


def test_a_documents_unfit_redirect_is_never_used(remora, site):
    app = App(remora, site.publish(redirect_uris=["javascript:alert(1)"]), "javascript:alert(1)")
    assert Person().open(app.authorize_url()).status == 400


def test_a_redirect_is_not_followed_and_an_endless_answer_is_given_up(remora, site):
    site.answers["/moved"] = (302, {"Location": site.publish()}, "")
    site.answers["/endless"] = (200, {}, None)
    assert "302" in first_page(remora, f"https://{site.host}/moved").text
    assert "within 5s" in first_page(remora, f"https://{site.host}/endless").text
    assert site.requests == ["/moved", "/endless"]


def test_a_private_address_is_reached_only_if_the_file_names_it(remora, site):
    port = site.server_port
    for url in [
        f"https://127.0.0.1:{port}/client.json",
        f"https://2130706433:{port}/client.json",
        f"https://[::ffff:7f00:1]:{port}/client.json",
        f"http://{site.host}/client.json",
        f"https://{site.host}/",
        f"https://{site.host}/a/../client.json",
        f"https://me@{site.host}/client.json",
        f"https://{site.host}/client.json#part",
    ]:
        assert first_page(remora, url).status == 400
    remora.reload({"oauth_server": True, "users": [person("ada")]})
    assert "a private one" in first_page(remora, site.publish()).text
    assert site.connections == 0


def test_the_last_good_copy_serves_while_the_host_is_down_but_not_once_it_is_withdrawn(
    remora, site
):
    url = site.publish(headers={"Cache-Control": "no-cache"})
    assert first_page(remora, url).status == 200
    site.publish(headers={"Cache-Control": "max-age=0"}, client_name="Renamed")
    assert "Renamed" in first_page(remora, url).text
    for outage in [(503, {}, ""), (403, {}, ""), (200, {}, "<html>Back soon</html>")]:
        site.answers["/client.json"] = outage
        assert is_accepted(remora, App(remora, url).sign_in(Person("ada")).access)
    site.answers["/client.json"] = (404, {}, "")
    assert first_page(remora, url).status == 400
    site.answers["/client.json"] = (503, {}, "")
    assert first_page(remora, url).status == 400


def test_one_address_cannot_have_documents_fetched_without_end(remora, site):
    pages = [first_page(remora, f"https://{site.host}/{number}") for number in range(80)]
    assert len(site.requests) < 80 and any("too many" in page.text for page in pages)
