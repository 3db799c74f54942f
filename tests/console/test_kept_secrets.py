"""An edit that could send a stored secret elsewhere asks for it again."""

import itertools

import pytest
from playwright.sync_api import expect

from harness import eventually, text
from harness.admin_api import ROOT, api
from harness.browser import fill, press
from harness.oauth import oidc_provider, sign_in
from harness.users import key_of

# None of these is started.
HOST = "http://127.0.0.1:1"
ENV = {"API_TOKEN": "first-secret", "DB_PASSWORD": "second-secret", "API_URL": HOST}
BOX = {"type": "stdio", "image": "a:1", "env": ENV}
PACKAGE = {"type": "stdio", "package": "pypi:a==1", "env": ENV}
BUILD = {"type": "stdio", "build": {"context": f"{HOST}/a.git", "args": {"NPM_TOKEN": "secret"}}}
FLAG = {"type": "stdio", "image": "a:1", "command": ["serve", "--token", "secret"]}
REMOTE = {"type": "remote", "url": f"{HOST}/mcp", "auth": {"type": "api_key", "token": "secret"}}
PRIVATE = {"type": "remote", "url": f"{HOST}/secret", "auth": {"type": "private_url"}}
OAUTH = REMOTE | {"auth": {"type": "oauth", "client_id": "a", "client_secret": "secret"}}
OPENAPI = {"type": "openapi", "spec": f"{HOST}/a.json", "headers": {"X-Key": "secret"}}
NAMES = (f"server-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def served(module_remora):
    return module_remora.serve({"users": [ROOT]})


def add(remora, entry):
    name = next(NAMES)
    api(remora, "POST", "servers", {"name": name, "enabled": False, **entry}, expect=201)
    return f"servers/{name}"


def managed(remora):
    return (remora.state / "managed.yaml").read_text()


@pytest.mark.parametrize(
    ("entry", "patch"),
    [
        (BOX, {"image": "b:1"}),
        (BOX, {"image": "a:2"}),
        (BOX, {"image": None, "package": "npm:b@1"}),
        (BOX, {"command": ["env"]}),
        (BOX, {"entrypoint": ["env"]}),
        (BOX, {"entrypoint": []}),
        (BOX, {"working_dir": "/tmp"}),
        (BOX, {"user": "root"}),
        (BOX, {"pull": "always"}),
        (BOX, {"network": "other"}),
        (BOX, {"extra_hosts": ["api:127.0.0.2"]}),
        (BOX, {"env": {"HTTPS_PROXY": HOST}}),
        (BOX, {"env": {"OTHER_TOKEN": "another"}}),
        (BOX, {"env": {"API_URL": "http://127.0.0.1:2"}}),
        (BOX, {"env": {"API_URL": None}}),
        (BOX, {"env": {"API_TOKEN": "http://127.0.0.1:2"}}),
        (PACKAGE, {"package": "pypi:b==1"}),
        (PACKAGE, {"base_image": "b:1"}),
        (BUILD, {"build": {"context": f"{HOST}/b.git"}}),
        (BUILD, {"build": {"dockerfile": "Other"}}),
        (FLAG, {"command": ["echo", "--token", "***"]}),
        (FLAG, {"command": ["serve", "--print", "***"]}),
        (REMOTE, {"url": "http://127.0.0.1:2/mcp"}),
        (REMOTE, {"url": f"{HOST}/mcp?to=other"}),
        (REMOTE, {"tls": {"insecure": True}}),
        (REMOTE, {"headers": {"X-Forwarded-Host": "other"}}),
        (REMOTE, {"auth": {"header": "X-Echo"}}),
        (REMOTE, {"type": "http", "url": None, "image": "a:1", "port": 80}),
        (REMOTE, {"type": "openapi", "spec": f"{HOST}/a.json"}),
        (PRIVATE, {"auth": None}),
        (OAUTH, {"url": f"{HOST}/other"}),
        (OAUTH, {"auth": {"auth_url": f"{HOST}/authorize", "token_url": f"{HOST}/token"}}),
        (OPENAPI, {"spec": f"{HOST}/b.json"}),
        (OPENAPI, {"url": "http://127.0.0.1:2"}),
    ],
)
def test_a_change_of_receiver_is_refused_while_a_secret_is_kept(gateway, entry, patch):
    path = add(gateway, entry)
    before = managed(gateway)
    assert "must be given again" in api(gateway, "PATCH", path, patch, expect=400)["error"]
    assert managed(gateway) == before


def test_the_change_goes_through_once_every_secret_is_given(gateway):
    path = add(gateway, BOX)
    edited = api(gateway, "GET", path) | {"image": "b:1"}
    edited["env"]["API_URL"] = HOST
    error = api(gateway, "PUT", path, edited, expect=400)["error"]
    assert all(name in error for name in ("`image`", "`env.API_TOKEN`", "`env.DB_PASSWORD`"))
    assert "API_URL" not in error
    assert api(gateway, "PUT", path, edited | {"env": ENV})["image"] == "b:1"


@pytest.mark.parametrize(
    ("entry", "patch"),
    [
        (BOX, {"display_name": "A", "hide": ["a"], "timeout": "5s", "memory": "64m"}),
        (BOX, {"env": {"API_TOKEN": "rotated-secret"}}),
        (BOX, {"env": {"API_URL": HOST}}),
        (FLAG, {"idle_timeout": "1m"}),
        (REMOTE, {"url": f"{HOST}/v2/mcp"}),
        (PRIVATE, {"prefix": "a_"}),
        (OAUTH, {"auth": {"scopes": ["more"]}}),
    ],
)
def test_a_harmless_change_keeps_the_secrets(gateway, entry, patch):
    path = add(gateway, entry)
    api(gateway, "PUT", path, api(gateway, "PATCH", path, patch))


def test_a_secret_cannot_be_moved_to_another_field_or_server(gateway):
    path = add(gateway, REMOTE)
    ciphertext = "encrypted:" + managed(gateway).rpartition("encrypted:")[2].split()[0]
    for value in ("***", ciphertext):
        moved = {"auth": None, "headers": {"X-Echo": value}}
        api(gateway, "PATCH", path, moved, expect=400)
        copy = REMOTE | {"name": "copy", "auth": {"type": "bearer", "token": value}}
        api(gateway, "POST", "servers", copy, expect=400)


def test_the_console_names_the_secret_to_type_again(gateway, tab, remote_mock):
    auth = {"type": "bearer", "token": "first"}
    path = add(gateway, {"type": "remote", "url": remote_mock().url, "auth": auth, "enabled": True})
    page = tab(gateway, "root", f"/{path}/edit")
    expect(page.locator(".notice", has_text="type each secret again")).to_be_visible()
    elsewhere = remote_mock()
    fill(page, url=elsewhere.url)
    press(page, "Save and connect")
    expect(page.get_by_role("alert")).to_contain_text("auth.token must be given again")
    fill(page, auth__token="second")
    press(page, "Save and connect")
    expect(page.get_by_role("status")).to_contain_text("it works")
    assert "Bearer second" in elsewhere.seen.events("tools/list")[-1]["headers"].values()


@pytest.mark.parametrize("way", ["edit", "delete and add"])
def test_a_sign_in_does_not_follow_its_server_elsewhere(remora, rest_url, way):
    with oidc_provider() as issuer:
        auth = {
            "type": "oauth",
            "auth_url": f"{issuer}/oauth2/authorize",
            "token_url": f"{issuer}/oauth2/token",
            "client_id": "remora",
            "client_secret": "anything",
            "scopes": ["openid"],
        }
        entry = {"type": "openapi", "spec": f"{rest_url}/openapi.json", "url": issuer, "auth": auth}
        remora.serve({"users": [ROOT]})
        for name in ("api", "api-2"):
            api(remora, "POST", "servers", entry | {"name": name}, expect=201)
            sign_in(remora, name, form={"sub": "ada"})

        def needs_sign_in(server):
            client = remora.http(f"/mcp/{server}", key=key_of("root"))
            eventually(lambda: "get_item" in client.names())
            return "needs a sign-in" in text(client.call("get_item", {"id": 1}))

        api(remora, "PATCH", "servers/api", {"display_name": "The API"})
        assert not needs_sign_in("api")
        moved = entry | {"name": "api", "url": rest_url}
        if way == "edit":
            api(remora, "PUT", "servers/api", moved)
        else:
            api(remora, "DELETE", "servers/api", expect=204)
            api(remora, "POST", "servers", moved, expect=201)
        assert needs_sign_in("api") and not needs_sign_in("api-2")
