"""A user who lacks their own secret or sign-in is sent to `/connect/{server}`."""

import json
import subprocess

import pytest

from harness import ERAS, LEGACY, MODERN, ROOT, eventually, text
from harness.client import WAYS_IN
from harness.connect import ConnectPage
from harness.oauth import oidc_provider
from harness.peers import CLIENTS, inspect, mock
from harness.users import key, key_of, user

BEARER = {"type": "bearer", "token": "${user:token}"}
LOCAL = mock() | {"env": {"TOKEN": "${user:token}"}}
URLS = {"elicitation": {"url": {}}}
ANN = key_of("ann")


def api(remora, upstream):
    paths = {"/api/one": {"get": {"operationId": "one"}}}
    document = {"openapi": "3.1.0", "info": {"title": "API", "version": "1"}, "paths": paths}
    remora.write(json.dumps(document), "api.json")
    url = upstream.url.removesuffix("/mcp")
    return {"name": "api", "type": "openapi", "spec": "./api.json", "url": url, "auth": BEARER}


@pytest.fixture
def kinds(remora, remote_mock):
    """Serves one of each kind of server. By its name, a tool that shows what it was sent."""
    upstream = remote_mock()
    servers = [LOCAL, upstream.entry("far") | {"auth": BEARER}, api(remora, upstream)]
    users = [user("ann"), user("out", allow=["plain/*"]), user("bob", deny=["tools/own"])]
    tools = [upstream.tool("own", auth=BEARER), upstream.tool("open")]
    remora.serve({"servers": [*servers, mock("plain")], "tools": tools, "users": users})
    return {"mock": "mock__inspect", "far": "far__inspect", "api": "api__one", "tools": "own"}


def answering(action, first=lambda: None):
    def answer(params):
        first()
        return {"action": action}

    return {"answers": {"elicitation/create": answer}, "capabilities": URLS}


@pytest.mark.parametrize(("transport", "revision"), WAYS_IN)
def test_a_call_gives_the_link_and_works_once_the_secret_is_given(
    remora, kinds, transport, revision
):
    ann = remora.connect(transport, revision, key=ANN)
    ann.listen()
    for server, tool in kinds.items():
        assert tool not in ann.names()
        result = ann.call(tool)
        assert result["isError"] and f"{remora.url}/connect/{server} " in text(result)
        heard = len(ann.notes("tools/list_changed"))
        ConnectPage(remora, server, "ann").give(token=f"of-{server}")
        eventually(lambda heard=heard: len(ann.notes("tools/list_changed")) > heard)
        assert f"of-{server}" in ann.ask(tool)
        assert tool in ann.names()


def test_whom_the_rules_keep_out_learns_nothing(remora, kinds):
    remora.wait_for("plain")
    out = remora.http(key=key_of("out"), capabilities=URLS)
    assert "/connect/" not in out.describe()["instructions"]
    for tool in [*kinds.values(), "remora_connect"]:
        assert out.start_call(tool).error().message == f"Unknown tool: {tool}"
    assert remora.http("/mcp/mock", key=key_of("out")).start("tools/list").status == 404
    real, unreal = (ConnectPage(remora, name, "out").opened for name in ("mock", "none"))
    assert (real.status_code, real.text.replace("mock", "none")) == (404, unreal.text)
    real, unreal = (ConnectPage(remora, name).get() for name in ("mock", "none"))
    assert (real.status_code, real.text.replace("mock", "none")) == (401, unreal.text)

    bob = remora.http(key=key_of("bob"))
    assert bob.start_call("own").error().message == "Unknown tool: own"
    assert "connect/tools" not in bob.describe()["instructions"]
    assert ConnectPage(remora, "tools", "bob").fields() == []


def test_what_another_user_is_offered_does_not_show(remora):
    remora.serve({"servers": [LOCAL], "users": [user("ann"), user("bob", secrets={"token": "b"})]})
    assert "mock__echo" in remora.http(key=key_of("bob")).names()
    ann = remora.http(key=ANN)
    assert ann.names() == []
    assert ann.call("mock__echo") == ann.call("mock__unreal")


@pytest.mark.parametrize("revision", ERAS)
def test_the_servers_own_route_has_the_link_before_any_catalog_is_known(remora, revision):
    ann = remora.serve({"servers": [LOCAL], "users": [user("ann")]}).http(
        "/mcp/mock", revision, key=ANN
    )
    link = f"{remora.url}/connect/mock"
    assert link in ann.describe()["instructions"] and "prompts" in ann.describe()["capabilities"]
    assert ann.names() == ["remora_connect"]
    assert link in text(ann.call("remora_connect", {"server": "mock"}))
    assert "must be one of: mock" in text(ann.call("remora_connect", {"server": "other"}))
    assert link in ann.start("prompts/get", {"name": "hello"}).error().message
    assert link in ann.start("resources/read", {"uri": "mock://notes/a"}).error().message
    ConnectPage(remora, "mock", "ann").give(token="t")
    assert "echo" in ann.names() and "remora_connect" not in ann.names()
    assert "is connected" in ann.ask("remora_connect", server="mock")


@pytest.mark.parametrize("route", ["/mcp", "/mcp/_search"])
def test_with_oauth_server_every_route_lists_the_tool_and_links_to_the_public_url(remora, route):
    config = {"servers": [LOCAL], "users": [user("ann")]}
    ann = remora.serve(config).http(route, key=ANN)
    assert "remora_connect" not in ann.names()
    assert f"{remora.url}/connect/mock" in ann.describe()["instructions"]
    remora.reload(config | {"public_url": "http://localhost:1/gate", "oauth_server": True})
    assert ann.list()[-1]["inputSchema"]["properties"]["server"]["enum"] == ["mock"]
    result = ann.call("remora_connect", {"server": "mock"})
    assert "http://localhost:1/gate/connect/mock " in text(result)


def test_a_key_that_narrows_is_told_only_of_its_own_servers(remora):
    keys = [key("ann"), key("narrow", allow=["other/*"])]
    servers = [LOCAL, LOCAL | {"name": "other"}]
    remora.serve({"servers": servers, "users": [user("ann", keys=keys)]})
    told = remora.http(key=key_of("narrow")).describe()["instructions"]
    assert "connect/other" in told and "mock" not in told


def test_no_link_is_given_where_it_would_lead_nowhere(remora):
    config = {"anonymous": "guest", "roles": [{"name": "guest", "allow": ["*"]}]}
    remora.serve(config | {"servers": [LOCAL], "users": [user("ann")]})
    on_stdio = remora.stdio("serve", "--user", "ann", capabilities=URLS)
    for client in (remora.http(), on_stdio):
        assert client.start_call("mock__echo").error().message.startswith("Unknown tool")
        assert "instructions" not in client.describe()


@pytest.mark.parametrize(("sdk", "modern"), [("sdk1", False), ("sdk2", False), ("sdk2", True)])
def test_the_python_sdk_follows_the_elicitation(remora, sdk, modern):
    remora.serve({"servers": [LOCAL], "users": [user("ann")]})

    def call(secrets):
        task = {"url": f"{remora.url}/mcp", "key": ANN, "modern": modern, "secrets": secrets}
        task |= {"tool": "mock__echo", "arguments": {"text": "hi"}}
        command = [CLIENTS[sdk][0], ROOT / "tests/peers/sdk_connect_client.py", json.dumps(task)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        assert report["elicited"] == [f"{remora.url}/connect/mock"]
        return text(report["result"])

    if modern:
        assert "chose not to connect mock" in call(None)
    assert call({"token": "t"}) == "hi"


def test_each_era_is_asked_in_its_own_way(remora):
    remora.serve({"servers": [LOCAL], "users": [user("ann")]})
    link = f"{remora.url}/connect/mock"

    def call(revision, capabilities):
        client = remora.http("/mcp", revision, key=ANN, capabilities=capabilities)
        return client.start_call("mock__echo")

    [asked] = call(MODERN, URLS).result()["inputRequests"].values()
    assert (asked["params"]["url"], "elicitationId" in asked["params"]) == (link, False)
    error = call(LEGACY[-1], URLS).error()
    [asked] = error.data["elicitations"]
    assert (error.code, asked["url"], bool(asked["elicitationId"])) == (-32042, link, True)
    forms = {"elicitation": {}}
    for revision, capabilities in [(MODERN, forms), (LEGACY[-1], forms), (LEGACY[-2], URLS)]:
        assert link in text(call(revision, capabilities).result())


def test_a_retry_waits_for_the_person_and_the_server_never_sees_the_answer(remora, journal):
    server = mock(journal=journal) | {"env": LOCAL["env"]}
    remora.serve({"servers": [server], "users": [user("ann")]})
    ann = remora.http(key=ANN, **answering("accept"))
    params = {"name": "mock__echo", "arguments": {"text": "hi"}}
    retry = ann.start(
        "tools/call", params | ann.responses(ann.start("tools/call", params).result())
    )
    ConnectPage(remora, "mock", "ann").give(token="t")
    assert text(retry.result()) == "hi"
    [sent] = journal.params("tools/call")
    assert "inputResponses" not in sent


@pytest.mark.parametrize("action", ["decline", "cancel", "accept"])
def test_a_refusal_or_an_unfinished_visit_ends_after_one_question(remora, action):
    remora.serve({"servers": [LOCAL], "users": [user("ann")]})
    ann = remora.http(key=ANN, **answering(action))
    result = ann.call("mock__echo")
    assert result["isError"] and f"{remora.url}/connect/mock" in text(result)
    assert len(ann.questions) == 1


def test_a_wrong_secret_can_be_replaced(remora, remote_mock):
    upstream = remote_mock()
    upstream.intercept = lambda _: (
        "right" not in upstream.current.headers["authorization"]
        and (
            401,
            "No",
        )
    )
    remora.serve({"servers": [upstream.entry() | {"auth": BEARER}], "users": [user("ann")]})
    page = ConnectPage(remora, "mock", "ann")
    page.give(token="wrong")
    ann = remora.http(key=ANN)
    assert f"replace it at {page.url}" in text(ann.call("mock__echo"))
    ann.listen()
    page.give(token="right")
    eventually(lambda: ann.notes("tools/list_changed"))
    assert inspect(ann, "mock__inspect")["headers"]["authorization"] == "Bearer right"


@pytest.mark.parametrize("revision", ERAS)
def test_a_sign_in_is_made_from_the_link(remora, provider, revision):
    config = {"servers": [provider.entry(per_user=True)], "users": [user("ann"), user("bob")]}
    assert remora.serve(config).http("/mcp/notes", key=ANN).names() == []
    ann = remora.http("/mcp/notes", revision, key=ANN)
    ann.listen()
    assert "/connect/notes" in ann.describe()["instructions"]
    assert "/connect/notes " in text(ann.call("remora_connect"))
    told = text(ann.call("whoami"))
    assert f"{remora.url}/connect/notes " in told and "remora login notes --user ann" in told
    heard = len(ann.notes("tools/list_changed"))
    assert "for the user ann" in ConnectPage(remora, "notes", "ann").submit("/login").text
    assert ann.ask("whoami") == provider.person
    eventually(lambda: len(ann.notes("tools/list_changed")) > heard)

    told = text(remora.stdio("serve", "--user", "bob").call("notes__whoami"))
    assert "remora login notes --user bob" in told and "/connect/" not in told


def test_a_sign_in_that_has_ended_is_elicited_again(remora, provider):
    remora.serve({"servers": [provider.entry(per_user=True)], "users": [user("ann")]})
    page = ConnectPage(remora, "notes", "ann")
    ann = remora.http(key=ANN, **answering("accept", lambda: page.submit("/login")))
    for person in ("first", "second"):
        provider.person = person
        assert ann.ask("notes__whoami") == person
        provider.access.clear()
        provider.refresh.clear()
    assert len(ann.questions) == 2


def test_a_shared_sign_in_has_no_link(remora, provider):
    remora.serve({"servers": [provider.entry()], "users": [user("ann")]})
    assert "/connect/" not in text(remora.http(key=ANN, capabilities=URLS).call("notes__whoami"))
    assert ConnectPage(remora, "notes", "ann").submit("/login").status_code == 400


def test_declared_tools_are_signed_in_to_with_the_users_own_client(remora):
    with oidc_provider() as issuer:
        auth = {"type": "oauth", "client_id": "${user:id}", "client_secret": "${user:secret}"}
        auth |= {"auth_url": f"{issuer}/oauth2/authorize", "token_url": f"{issuer}/oauth2/token"}
        backend = {"type": "rest", "url": f"{issuer}/userinfo", "auth": auth | {"scopes": "openid"}}
        tools = [{"name": "me", "description": "Me.", "server": "people", "backend": backend}]
        ann = remora.serve({"tools": tools, "users": [user("ann")]}).http(key=ANN)
        page = ConnectPage(remora, "people", "ann")
        assert page.submit("/login").status_code == 400
        assert "not connected yet" in page.give(id="mine", secret="anything").text
        assert page.url in text(ann.call("me"))
        consent = page.submit("/login").url
        assert "for the user ann" in page.browser.post(consent, data={"sub": "ada"}).text
        assert json.loads(ann.ask("me"))["sub"] == "ada"
