"""Getting signed in to a server: discovery, registration and `remora login`."""

import json
import socket

import pytest
import trustme

from harness import eventually, fetch, free_port, text
from harness.nginx import Nginx
from harness.oauth import Login, browse, fields, oidc_provider, sign_in
from harness.users import key, key_of, user
from oauth_server import METADATA, RESOURCE_METADATA, OAuthServer

MISSING = (404, {})


def configure(remora, *servers, **settings):
    remora.write({"listen": "127.0.0.1:0", "servers": servers, **settings})
    return remora


def whoami(remora):
    return remora.run("call", "notes__whoami").stdout.strip()


def test_type_oauth_alone_is_enough(remora, provider):
    configure(remora, provider.entry()).serve()
    remora.wait_for("notes", "needs_login")
    client = remora.http()
    refused = client.call("notes__whoami")
    assert refused["isError"] and "remora login notes" in text(refused)

    asked = fields(sign_in(remora).url)

    remora.wait_for("notes")
    assert client.ask("notes__whoami") == "ada"
    assert asked["redirect_uri"] == f"{remora.url}/oauth/callback"
    assert (asked["code_challenge_method"], asked["scope"]) == ("S256", "notes")
    assert provider.clients[asked["client_id"]].application_type == "native"


def test_without_a_daemon_the_command_takes_the_redirect_itself(remora, provider):
    with Login(configure(remora, provider.entry()), "notes") as login:
        login.stdin.close()
        redirect = login.consent()
        assert browse(redirect.replace("/oauth/callback", "/favicon.ico")).status_code == 404
        assert browse(redirect.replace("state=", "state=x")).status_code == 400
        assert "signed in to notes" in browse(redirect).text
        login.end()
    assert whoami(remora) == "ada"


def test_the_gateways_port_may_be_taken(remora, provider):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        sign_in(configure(remora, provider.entry(), listen=f"127.0.0.1:{taken.getsockname()[1]}"))
    assert whoami(remora) == "ada"


def test_a_copy_on_stdio_notices_a_sign_in(remora, provider):
    client = configure(remora, provider.entry()).stdio()
    assert client.names() == []
    sign_in(remora)
    eventually(lambda: client.names() == ["notes__whoami"])
    assert client.ask("notes__whoami") == "ada"


@pytest.mark.parametrize("daemon", [True, False])
def test_a_headless_box_takes_a_pasted_redirect(remora, provider, daemon):
    configure(remora, provider.entry())
    if daemon:
        remora.serve()
    with Login(remora, "notes") as login:
        login.paste(login.url)
        eventually(lambda: "paste the whole" in login.log)
        login.paste(f" {login.consent()} ")
        login.end()
    assert whoami(remora) == "ada"


@pytest.mark.parametrize("daemon", [True, False])
def test_the_redirect_goes_to_public_url(remora, provider, tmp_path, daemon):
    listen = f"127.0.0.1:{free_port()}"
    with Nginx(tmp_path, f"location /gateway/ {{ proxy_pass http://{listen}/; }}") as nginx:
        public_url = f"{nginx.url}/gateway"
        settings = {"listen": listen, "public_url": public_url, "users": [user("ann")]}
        configure(remora, provider.entry(), **settings)
        if daemon:
            remora.serve(listen=listen)
        assert fields(sign_in(remora).url)["redirect_uri"] == f"{public_url}/oauth/callback"
    assert whoami(remora) == "ada"


def test_a_redirect_counts_once_and_only_with_its_state(remora, provider):
    with Login(configure(remora, provider.entry()).serve(), "notes") as login:
        redirect = login.consent()
        assert browse(redirect.replace("state=", "state=x")).status_code == 400
        assert not provider.asked("/token")
        assert [browse(redirect).status_code for _ in range(2)] == [200, 400]
        login.end()
    assert len(provider.asked("/token")) == 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"iss": "http://127.0.0.1/other"}, "issuer mismatch"),
        ({"iss": None}, "missing required issuer"),
        ({"person": None}, "access_denied"),
    ],
)
def test_a_bad_redirect_fails_before_its_code_is_used(remora, provider, change, reason):
    vars(provider).update(change)
    with Login(configure(remora, provider.entry()), "notes") as login:
        page = browse(login.consent())
        assert (page.status_code, page.headers["content-type"][:10]) == (400, "text/plain")
        assert reason in page.text and reason in login.end(1)
    assert not provider.asked("/token")


@pytest.mark.parametrize(
    ("resource_at", "issuer_path", "issuer_at"),
    [
        ("/named/by/the/challenge", "", METADATA),
        (RESOURCE_METADATA, "", "/.well-known/openid-configuration"),
        ("/.well-known/oauth-protected-resource", "/realm", f"{METADATA}/realm"),
        (RESOURCE_METADATA, "/realm", "/.well-known/openid-configuration/realm"),
        (RESOURCE_METADATA, "/realm", "/realm/.well-known/openid-configuration"),
        (None, "", METADATA),
        (None, "", None),
    ],
)
def test_every_standard_location_is_found(remora, provider, resource_at, issuer_path, issuer_at):
    provider.iss = issuer = provider.issuer + issuer_path
    resource = {"resource": provider.url, "authorization_servers": [issuer]}
    pointer = f' resource_metadata="{provider.issuer}{resource_at}",' * (
        "named" in f"{resource_at}"
    )
    provider.answers |= {
        "/mcp": lambda: (401, {}, {"WWW-Authenticate": f'Bearer{pointer} scope="notes"'}),
        METADATA: lambda: MISSING,
        RESOURCE_METADATA: lambda: MISSING,
    }
    provider.answers[resource_at] = lambda: (200, resource)
    provider.answers[issuer_at] = lambda: (200, provider.metadata | {"issuer": issuer})
    sign_in(configure(remora, provider.entry()))
    del provider.answers["/mcp"]
    assert whoami(remora) == "ada"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"code_challenge_methods_supported": None}, "PKCE"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"issuer": "http://127.0.0.1/other"}, "issuer mismatch"),
        ({"registration_endpoint": None}, "set client_id"),
        ({"authorization_endpoint": "javascript:void(0)"}, "not an https:// address"),
    ],
)
def test_an_unfit_provider_is_refused(remora, provider, change, reason):
    provider.metadata |= change
    done = configure(remora, provider.entry()).run("login", "notes", expect=1)
    assert reason in done.stderr and not done.stdout


def test_a_private_ca_is_trusted_but_not_with_a_step_down_to_http(remora, provider, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with OAuthServer(tls=tmp_path / "pem") as secure:
        sign_in(configure(remora, secure.entry() | {"tls": {"ca_file": tmp_path / "ca.pem"}}))
        assert whoami(remora) == "ada"
        secure.metadata["registration_endpoint"] = f"{provider.issuer}/register"
        assert "not an https://" in remora.run("login", "notes", expect=1).stderr
    assert not provider.requests


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_client_that_is_already_registered(remora, provider, method):
    listen = f"127.0.0.1:{free_port()}"
    client = {"client_id": "mine", "client_secret": "0pen-sesame"}
    provider.add_client(
        **client,
        redirect_uris=[f"http://{listen}/oauth/callback"],
        token_endpoint_auth_method=method,
        scope="notes extra",
    )
    entry = provider.entry(**client, scopes=["notes", "extra"])
    assert fields(sign_in(configure(remora, entry, listen=listen)).url)["scope"] == "notes extra"
    provider.access.clear()
    assert whoami(remora) == "ada"
    assert not provider.asked("/register")

    with OAuthServer() as other:
        moved = {"resource": provider.url, "authorization_servers": [other.issuer]}
        provider.answers[RESOURCE_METADATA] = lambda: (200, moved)
        assert f"was used at {provider.issuer}" in remora.run("login", "notes", expect=1).stderr


def test_declared_tools_sign_in_at_endpoints_that_the_file_names(remora):
    with oidc_provider() as issuer:
        auth = {
            "type": "oauth",
            "auth_url": f"{issuer}/oauth2/authorize",
            "token_url": f"{issuer}/oauth2/token",
            "client_id": "remora",
            "client_secret": "anything",
            "scopes": ["openid", "email"],
        }
        backend = {"type": "rest", "url": f"{issuer}/userinfo", "auth": auth}
        tools = [{"name": "me", "description": "Me.", "server": "people", "backend": backend}]
        client = configure(remora, tools=tools).serve().http()
        assert "remora login people" in text(client.call("me"))
        assert "resource" not in fields(sign_in(remora, "people", form={"sub": "ada"}).url)
        assert json.loads(client.ask("me"))["sub"] == "ada"


def test_each_user_has_their_own_sign_in(remora, provider):
    users = [user("ann"), user("bob"), user("cy")]
    configure(remora, provider.entry(per_user=True), users=users).serve()
    ann, bob, cy = (remora.http("/mcp/notes", key=key_of(name)) for name in ("ann", "bob", "cy"))
    assert "--user" in remora.run("login", "notes", expect=1).stderr
    assert "no user `zed`" in remora.run("login", "notes", "--user", "zed", expect=1).stderr

    provider.person = "ann@notes"
    sign_in(remora, "notes", "--user", "ann", key=key_of("ann"))
    provider.person = "bob@notes"
    sign_in(
        remora, "notes", "--url", remora.url, env={"REMORA_KEY": key_of("bob")}, key=key_of("bob")
    )

    eventually(lambda: (ann.ask("whoami"), bob.ask("whoami")) == ("ann@notes", "bob@notes"))
    assert "remora login notes --user cy" in text(cy.call("whoami"))
    names = [client.client_name for client in provider.clients.values()]
    assert names == ["Remora (ann)", "Remora (bob)"]


def test_only_an_admin_signs_in_for_others(remora, provider):
    root = {"name": "root", "admin": True, "keys": [key("root", scopes=["admin"])]}
    users = [root, user("ann", allow=["*"]), user("bob", allow=["shared/*"])]
    servers = provider.entry(per_user=True), provider.entry("shared")
    configure(remora, *servers, users=users, admin={"read_only": True}).serve()

    def start(caller, server, **body):
        return fetch(
            f"{remora.url}/api/servers/{server}/login", body, key=caller and key_of(caller)
        )

    assert start(None, "notes").status == 401
    assert start("ann", "notes", user="bob").status == 403
    assert start("ann", "shared").status == 403
    assert start("bob", "notes").status == 403
    assert start("root", "notes", user="ann").status == 200
    started = start("root", "shared").json()
    progress = f"{remora.url}/api/servers/shared/login/{started['id']}"
    assert fetch(progress, key=key_of("root")).json()["state"] == "waiting"
    assert fetch(progress + "x", key=key_of("root")).status == 404


def test_what_cannot_be_signed_in_to_says_why(remora, provider, closed_port):
    robot = provider.entry("robot", grant="client_credentials", client_id="a", client_secret="b")
    plain = {"name": "plain", "type": "remote", "url": provider.url}
    configure(
        remora, provider.entry(), robot, plain, provider.entry("gone") | {"url": closed_port.url}
    )
    for arguments, reason in [
        (["nope"], "there is no server `nope`"),
        (["plain"], "does not have `auth: {type: oauth}`"),
        (["robot"], "signs in by itself"),
        (["notes", "--user", "ann"], "per_user"),
        (["gone"], "could not connect"),
    ]:
        assert reason in remora.run("login", *arguments, expect=1).stderr
