"""From a URL to a token: discovery, registration, consent and the code, with each refusal."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import WAYS_IN, fetch
from harness.admin_api import ROOT, api, is_accepted
from harness.browser import PASSWORD, person
from harness.issuer import REDIRECT, App, Form, Person, Tokens, error_of
from harness.oauth import browse, fields
from harness.peers import mock
from harness.users import key, key_of

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
HOSTED = "https://app.example/callback"
LOOK = {"name": "inspect", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
ADA_KEYS = [key("ada"), key("notes", allow=["notes/*"]), key("metrics", scopes=["metrics"])]


@pytest.fixture(scope="module")
def served(module_remora):
    servers = [
        mock(name, tools=["echo", LOOK], resources=[f"{name}://a"])
        for name in ("notes", "mail", "vault")
    ]
    users = [ROOT, person("ada", allow=["notes/*", "mail/*"], keys=ADA_KEYS), person("bob")]
    return module_remora.serve({"oauth_server": True, "servers": servers, "users": users})


def register(remora, **metadata):
    return browse(f"{remora.url}/oauth/register", method="POST", json=metadata)


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/mcp/notes", "/mcp/_search", "/sse"])
def test_a_client_finds_everything_from_the_url_as_it_was_typed(gateway, path):
    challenge = fetch(gateway.url + path, PING).headers["WWW-Authenticate"]
    resource = fetch(re.search('resource_metadata="(.*?)"', challenge)[1]).json()
    assert resource["resource"] == gateway.url + path
    assert resource["authorization_servers"] == [gateway.url]
    server = fetch(f"{gateway.url}/.well-known/oauth-authorization-server").json()
    assert server["issuer"] == gateway.url
    assert server["code_challenge_methods_supported"] == ["S256"]
    assert server["token_endpoint_auth_methods_supported"] == ["none"]
    assert server["client_id_metadata_document_supported"] is True

    app = App(gateway, path=path)
    answer = fields(Person("ada").allow(app.authorize_url()))
    assert (answer["state"], answer["iss"]) == ("a b&c", gateway.url)
    response = app.redeem(answer["code"])
    assert response.headers["Cache-Control"] == "no-store"
    tokens = Tokens.of(response)
    assert tokens.expires_in == 3600
    connect = gateway.sse if path == "/sse" else gateway.http
    assert connect(path, key=tokens.access).names()


def test_it_is_off_unless_the_file_says_so(remora):
    remora.serve({"users": [person("ada")]})
    assert fetch(f"{remora.url}/.well-known/oauth-authorization-server").status == 404
    assert fetch(f"{remora.url}/oauth/authorize").status == 404
    assert register(remora, redirect_uris=[REDIRECT]).status_code == 404


def test_under_a_prefix_the_issuer_has_it_too(remora):
    public = "https://home.example/tools"
    remora.serve({"oauth_server": True, "public_url": public, "users": [person("ada")]})
    well_known = "/.well-known/oauth-authorization-server"
    for path in (f"{well_known}/tools", f"/tools{well_known}", well_known):
        metadata = fetch(remora.url + path).json()
        assert (metadata["issuer"], metadata["token_endpoint"]) == (public, f"{public}/oauth/token")
    app = App(remora)
    app.resource = f"{public}/mcp"
    assert is_accepted(remora, app.sign_in(Person("ada")).access)
    outside = Person().open(app.authorize_url(resource="https://home.example/mcp"))
    assert fields(outside.location)["error"] == "invalid_target"


def test_registering_stores_nothing_and_outlives_a_restart(remora):
    remora.serve({"oauth_server": True, "users": [person("ada")]})
    before = sorted(remora.state.rglob("*"))
    apps = [App(remora, token_endpoint_auth_method="client_secret_post") for _ in range(20)]
    assert len({app.client_id for app in apps}) == 20
    assert sorted(remora.state.rglob("*")) == before
    remora.restart()
    assert is_accepted(remora, apps[0].sign_in(Person("ada")).access)


def test_a_client_may_register_an_apps_scheme_a_site_and_loopback_together(gateway):
    uris = ["cursor://anysphere.cursor-mcp/oauth/callback", HOSTED, "http://localhost:8787/cb"]
    grants = ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"]
    client = register(gateway, redirect_uris=uris, grant_types=grants).json()
    assert (client["redirect_uris"], client["grant_types"]) == (uris, grants[:2])
    assert client["token_endpoint_auth_method"] == "none" and "client_secret" not in client
    for uri in uris:
        app = App(gateway, client["client_id"], uri)
        location = Person("ada").allow(app.authorize_url())
        assert location.startswith(f"{uri}?code=")
        assert app.redeem(fields(location)["code"]).status_code == 200


@pytest.mark.parametrize(
    "uri",
    [
        "javascript:alert(1)",
        "JavaScript://a/%0Aalert(1)",
        "data:text/html,x",
        "some-browser:https://app.example/callback",
        "web+notes://app.example/callback",
        "file:///etc/passwd",
        "http://app.example/callback",
        "http://localhost.app.example/callback",
        "http://localhost@app.example/callback",
        "https://claude.ai@app.example/callback",
        "https://claude.ai\\@app.example/callback",
        "https://app.example/callback#part",
        "https://app.example/\r\nSet-Cookie: a=b",
        "/callback",
        HOSTED + "x" * 600,
    ],
)
def test_an_unfit_redirect_cannot_be_registered(gateway, uri):
    assert error_of(register(gateway, redirect_uris=[HOSTED, uri])) == "invalid_redirect_uri"


def test_a_registration_that_is_no_clients_is_refused(gateway):
    assert error_of(register(gateway)) == "invalid_redirect_uri"
    for metadata in (
        {"redirect_uris": HOSTED},
        {"redirect_uris": [HOSTED], "grant_types": ["client_credentials"]},
        {"redirect_uris": [HOSTED] * 100},
    ):
        assert error_of(register(gateway, **metadata)) == "invalid_client_metadata"
    assert register(gateway, redirect_uris=[HOSTED], client_name="x" * 9000).status_code == 413


@pytest.mark.parametrize(
    ("registered", "asked", "is_same"),
    [
        ("http://127.0.0.1/callback", "http://127.0.0.1:4711/callback", True),
        ("http://localhost:1/callback", "http://localhost:4711/callback", True),
        ("http://[::1]/callback", "http://[::1]:4711/callback", True),
        ("http://127.0.0.1/callback", "http://localhost/callback", False),
        ("http://127.0.0.1/callback", "http://127.0.0.1:4711/other", False),
        ("http://127.0.0.1/callback", "http://127.0.0.1:4711/x/../callback", False),
        ("http://127.0.0.1/callback", "http://127.0.0.1:1@app.example/callback", False),
        (HOSTED, "https://app.example:8443/callback", False),
        (HOSTED, "https://app.example.other.example/callback", False),
        (HOSTED, HOSTED + "/", False),
        (HOSTED, HOSTED + "?to=elsewhere", False),
    ],
)
def test_a_redirect_must_be_the_registered_one(gateway, registered, asked, is_same):
    page = Person().open(App(gateway, redirect=registered).authorize_url(redirect_uri=asked))
    assert (page.status, page.location) == (200 if is_same else 400, None)


def test_allowed_redirects_bound_new_clients_and_those_already_signed_in(remora):
    def config(*allowed):
        return {"oauth_server": {"allowed_redirects": allowed}, "users": [person("ada")]}

    remora.serve(config("https://app.example/*", "http://127.0.0.1"))
    other = "https://other.example/callback"
    assert error_of(register(remora, redirect_uris=[other])) == "invalid_redirect_uri"
    assert register(remora, redirect_uris=[other, HOSTED]).json()["redirect_uris"] == [HOSTED]
    hosted, local = App(remora, redirect=HOSTED), App(remora)
    tokens = [app.sign_in(Person("ada")).access for app in (hosted, local)]

    remora.reload(config("http://127.0.0.1"))
    assert [is_accepted(remora, token) for token in tokens] == [False, True]
    assert "allowed_redirects" in Person().open(hosted.authorize_url()).text


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
)
def test_a_faulty_request_goes_back_only_to_an_address_that_is_trusted(gateway, changes, error):
    answer = fields(Person().open(App(gateway).authorize_url(**changes)).location)
    assert (answer["error"], answer["state"], answer["iss"]) == (error, "a b&c", gateway.url)
    page = Person().open(App(gateway, redirect=HOSTED).authorize_url(**changes))
    assert (page.status, page.location) == (400, None)


def test_an_unknown_client_or_a_repeated_parameter_gets_a_page(gateway):
    app = App(gateway)
    altered = app.client_id[:20] + app.client_id[21:19:-1].swapcase() + app.client_id[22:]
    for url in (
        app.authorize_url(client_id=None),
        app.authorize_url(client_id=altered),
        app.authorize_url() + f"&redirect_uri={HOSTED}",
    ):
        page = Person().open(url)
        assert (page.status, page.location) == (400, None)
    assert error_of(app.redeem("code", client_id=altered)) == "invalid_client"


def test_the_page_names_the_client_and_its_host_as_text(gateway):
    name = "<script>alert(1)</script> Claude\u202e"
    app = App(gateway, redirect="https://app.example:8443/claude.ai", client_name=name)
    for page in (Person().open(app.authorize_url()), Person("ada").sign_in(app.authorize_url())):
        assert "<script>alert(1)</script> Claude" in page.text and "\u202e" not in page.html
        assert "<script>alert" not in page.html and "app.example:8443" in page.text
        assert "frame-ancestors 'none'" in page.response.headers["Content-Security-Policy"]
    assert page.form("decision").choices("server") == ["mail", "notes"]


def test_a_denial_reaches_the_client(gateway):
    ada = Person("ada")
    page = ada.submit(ada.sign_in(App(gateway).authorize_url()).form("decision"), decision="deny")
    answer = fields(page.location)
    assert (page.status, answer["error"], answer["iss"]) == (303, "access_denied", gateway.url)
    assert "code" not in answer


def test_a_wrong_password_or_key_leads_to_no_consent(gateway):
    app, somebody = App(gateway), Person()
    page = somebody.open(app.authorize_url())
    token = app.sign_in(Person("ada")).access
    for control, values, status in [
        ("password", {"username": "ada", "password": PASSWORD + "x"}, 401),
        ("key", {"key": key_of("nobody")}, 401),
        ("key", {"key": token}, 401),
        ("key", {"key": key_of("metrics")}, 403),
    ]:
        refused = somebody.submit(page.form(control), **values)
        assert refused.status == status and 'name="decision"' not in refused.html


@pytest.mark.parametrize("way", [{"name": "ada"}, {"key": key_of("ada")}], ids=["password", "key"])
def test_a_forged_form_gets_no_code(gateway, way):
    app, ada = App(gateway), Person(**way)
    form = ada.sign_in(app.authorize_url()).form("decision")
    assert key_of("ada") not in str(form)
    of_bob = Person("bob").sign_in(app.authorize_url()).form("decision")
    forgeries = [
        ada.submit(Form(form.action), decision="allow"),
        ada.submit(Form(form.action, dict.fromkeys(form.hidden, "x")), decision="allow"),
        ada.submit(of_bob, decision="allow"),
        ada.submit(form, {"Sec-Fetch-Site": "cross-site"}, decision="allow"),
        ada.submit(form, {"Origin": "https://other.example"}, decision="allow"),
    ]
    assert [(page.status, page.location) for page in forgeries] == [(403, None)] * 5
    assert ada.open(f"{form.action}&decision=allow").location is None


def test_a_pasted_key_is_good_for_that_request_alone_and_bounds_its_grant(gateway):
    app, ada = App(gateway), Person(key=key_of("notes"))
    form = ada.sign_in(app.authorize_url()).form("decision")
    assert form.choices("server") == ["notes"] and not ada.http.cookies
    for_another = Form(App(gateway, redirect=HOSTED).authorize_url(), form.hidden)
    assert ada.submit(for_another, decision="allow").status == 403
    assert ada.submit(form, decision="allow", server="mail").status == 403
    client = gateway.http(key=app.sign_in(ada).access)
    assert client.names() == ["notes__echo", "notes__inspect"]


@pytest.mark.parametrize(
    ("choices", "tools", "rules"),
    [
        ({}, ["mail__echo", "mail__inspect", "notes__echo", "notes__inspect"], ["*"]),
        ({"server": "mail"}, ["mail__echo", "mail__inspect"], ["mail/*"]),
        (
            {"read_only": "true"},
            ["mail__inspect", "notes__inspect"],
            [{"match": "*", "read_only": True}],
        ),
        (
            {"server": "mail", "read_only": "true"},
            ["mail__inspect"],
            [{"match": "mail/*", "read_only": True}],
        ),
    ],
)
def test_the_person_may_narrow_the_grant(gateway, choices, tools, rules):
    client = gateway.http(key=App(gateway).sign_in(Person("ada"), **choices).access)
    assert sorted(client.names()) == tools
    assert client.ask("mail__inspect")
    assert api(gateway, "GET", "users/ada/grants")["grants"][0]["allow"] == rules
    if choices:
        assert client.start_call("notes__echo").error().code == -32602
        assert client.start("resources/read", {"uri": "notes://a"}).error()


@pytest.mark.parametrize(("transport", "revision"), WAYS_IN)
def test_a_token_for_one_server_works_there_alone(gateway, transport, revision):
    app = App(gateway, path="/mcp/notes")
    tokens = app.sign_in(Person("ada"))
    assert gateway.connect(transport, revision, "notes", key=tokens.access).ask("echo", text="hi")
    for path in ("/mcp", "/mcp/mail", "/mcp/_search", "/sse"):
        assert fetch(gateway.url + path, PING, key=tokens.access).status == 401
    assert error_of(app.refresh(tokens.refresh, resource=f"{gateway.url}/mcp")) == "invalid_target"


def test_a_server_that_is_not_theirs_looks_like_none(gateway):
    pages = [
        Person("ada").sign_in(App(gateway, path=f"/mcp/{name}").authorize_url())
        for name in ("vault", "nothing")
    ]
    assert [page.status for page in pages] == [403, 403]
    assert pages[0].text.replace("vault", "nothing") == pages[1].text


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_verifier": "x" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"client_id": None}, "invalid_request"),
        ({"client_id": "https://other.example/client.json"}, "invalid_grant"),
        ({"redirect_uri": "http://127.0.0.1:2/callback"}, "invalid_grant"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"grant_type": "password"}, "unsupported_grant_type"),
        ({"grant_type": ["authorization_code"] * 2}, "invalid_request"),
    ],
)
def test_a_code_is_bound_to_its_request(gateway, changes, error):
    app = App(gateway)
    code = app.code(Person("ada"))
    assert error_of(app.redeem(code, **changes)) == error
    assert app.redeem(code).status_code == 200


def test_a_verifier_that_could_be_guessed_is_refused(gateway):
    app = App(gateway)
    app.verifier = "short"
    assert error_of(app.redeem(app.code(Person("ada")))) == "invalid_grant"


def test_a_clients_id_may_come_in_the_authorization_header(gateway):
    app = App(gateway)
    form = {"grant_type": "authorization_code", "code_verifier": app.verifier}
    form["code"] = app.code(Person("ada"))
    assert browse(f"{gateway.url}/oauth/token", form, auth=(app.client_id, "")).status_code == 200


def test_a_code_works_once_and_its_second_use_ends_the_grant(gateway):
    app = App(gateway)
    code = app.code(Person("ada"))
    token = Tokens.of(app.redeem(code)).access
    assert error_of(app.redeem(code, code_verifier="x" * 43)) == "invalid_grant"
    assert is_accepted(gateway, token)
    assert error_of(app.redeem(code)) == "invalid_grant"
    assert not is_accepted(gateway, token)

    ada = Person("ada")
    for at_once in [20, *[2] * 15]:
        with ThreadPoolExecutor(at_once) as pool:
            answers = list(pool.map(app.redeem, [app.code(ada)] * at_once))
        granted = [Tokens.of(answer) for answer in answers if answer.status_code == 200]
        assert len(granted) == 1 and not is_accepted(gateway, granted[0].access)


@pytest.mark.parametrize(
    "way", [{"name": "root"}, {"key": key_of("root")}], ids=["password", "key"]
)
def test_a_token_never_administers(gateway, way):
    tokens = App(gateway).sign_in(Person(**way))
    assert is_accepted(gateway, tokens.access) and not is_accepted(gateway, tokens.refresh)
    for path in ("/api/status", "/api/users/root/grants", "/metrics"):
        assert fetch(gateway.url + path, key=tokens.access).status == 401
    assert fetch(f"{gateway.url}/api/servers/notes/login", {}, key=tokens.access).status == 401
    assert fetch(f"{gateway.url}/users", key=tokens.access).status == 303


def test_the_printed_set_up_needs_no_key(gateway):
    setup = api(gateway, "GET", "client/claude-code")
    assert setup["command"] == f"claude mcp add --transport http remora {gateway.url}/mcp"
    assert "REMORA_KEY" not in str(setup)
    assert "REMORA_KEY" in api(gateway, "GET", "client/claude-desktop")["text"]
