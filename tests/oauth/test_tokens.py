"""Staying signed in: refreshes, restarts, outages, and tokens at rest."""

import json
import math
import subprocess
import threading
import time

import pytest

from authlib_server import SECRET, AuthlibServer
from harness import eventually, program, text
from harness.oauth import Login, browse, fields, sign_in
from oauth_server import RESOURCE_METADATA, OAuthServer

DOWN = (503, {"error": "temporarily_unavailable"})


def signed_in(remora, provider, **options):
    vars(provider).update(options)
    remora.write(
        {"listen": "127.0.0.1:0", "servers": [provider.entry()], "log": {"level": "trace"}}
    )
    sign_in(remora)
    remora.serve().wait_for("notes")
    return remora.http("/mcp/notes")


def token_file(remora):
    [path] = (path for path in (remora.state / "oauth").glob("notes-*") if not path.suffix)
    return path


def crash_and_restart(remora):
    remora.daemon.kill()
    remora.restart()


def until_expired(provider):
    eventually(lambda: all(expires < time.time() for _, expires in provider.access.values()))


def test_short_tokens_are_renewed_unasked_and_an_unrepeated_refresh_token_is_kept(remora, provider):
    client = signed_in(remora, provider, lifetime=2, rotates=False)
    # The server goes on taking the token, so it is not a 401 that brings the refresh about.
    provider.access = {token: (it, math.inf) for token, (it, _) in provider.access.items()}
    eventually(lambda: client.ask("whoami") and provider.refreshed())

    crash_and_restart(remora)
    provider.access.clear()
    assert client.ask("whoami") == "ada"
    assert len(provider.refreshed()) >= 2
    assert len({form["refresh_token"] for form in provider.refreshed()}) == 1


def test_an_outage_of_the_provider_deletes_nothing(remora, provider):
    client = signed_in(remora, provider)
    saved = token_file(remora).read_bytes()
    provider.access.clear()
    provider.answers["/token"] = lambda: DOWN
    failed = client.call("whoami")
    assert failed["isError"] and "503" in text(failed)
    assert remora.server("notes")["state"] != "needs_login"
    assert token_file(remora).read_bytes() == saved
    del provider.answers["/token"]
    eventually(lambda: client.ask("whoami") == "ada")


def test_a_network_error_deletes_nothing(remora, provider):
    with OAuthServer() as front:
        # The token endpoint is on a host of its own, which then goes away.
        vars(front).update(clients=provider.clients, codes=provider.codes, access=provider.access)
        provider.metadata["token_endpoint"] = f"{front.issuer}/token"
        client = signed_in(remora, provider)
    saved = token_file(remora).read_bytes()
    eventually(front.is_closed)
    provider.access.clear()
    assert "could not connect" in text(client.call("whoami"))
    assert token_file(remora).read_bytes() == saved
    with OAuthServer(front.port) as back:
        vars(back).update(clients=provider.clients, refresh=front.refresh, access=provider.access)
        eventually(lambda: client.ask("whoami") == "ada")


def test_many_calls_in_many_copies_share_one_refresh_that_is_saved_before_use(remora, provider):
    clients = [signed_in(remora, provider), remora.stdio(), remora.stdio()]
    names = ["whoami", "notes__whoami", "notes__whoami"]
    assert [client.ask(name) for client, name in zip(clients, names, strict=True)] == ["ada"] * 3
    before, at_first_use = token_file(remora).read_bytes(), []
    provider.access.clear()
    provider.on_accepted = lambda: at_first_use.append(token_file(remora).read_bytes())

    calls = [client.start_call(name) for client, name in [*zip(clients, names, strict=True)] * 10]

    assert [text(call.result()) for call in calls] == ["ada"] * 30
    assert len(provider.refreshed()) == 1
    assert at_first_use[0] != before


def test_many_calls_that_meet_an_expired_token_share_one_refresh(remora, provider):
    client = signed_in(remora, provider, lifetime=2)
    until_expired(provider)
    provider.lifetime, before = 3600, len(provider.refreshed())
    calls = [client.start_call("whoami") for _ in range(20)]
    assert [text(call.result()) for call in calls] == ["ada"] * 20
    assert len(provider.refreshed()) == before + 1


def test_a_caller_that_leaves_during_a_refresh_loses_no_token(remora, provider):
    client = signed_in(remora, provider)
    left = threading.Event()
    provider.answers["/token"] = lambda: left.wait(30) and None
    provider.access.clear()
    call = client.start_call("whoami")
    eventually(provider.refreshed)
    call.cancel()
    eventually(lambda: "cancelled" in remora.run("logs").stdout)
    left.set()
    assert client.ask("whoami") == "ada"
    assert len(provider.refreshed()) == 1


def test_the_sign_in_survives_being_killed_at_any_moment(remora, provider):
    client = signed_in(remora, provider, rotates=False)
    for delay in range(0, 60, 6):
        provider.access.clear()
        call = client.start_call("whoami")
        call.done.wait(delay / 1000)
        crash_and_restart(remora)
        assert client.ask("whoami") == "ada"


@pytest.mark.parametrize("path", ["/mcp", ""])
def test_resource_is_sent_as_the_server_spells_it_on_every_request(remora, provider, path):
    resource = provider.issuer + path
    metadata = {"resource": resource, "authorization_servers": [provider.issuer]}
    provider.answers[RESOURCE_METADATA] = lambda: (200, metadata)
    provider.audience = provider.url
    remora.write({"listen": "127.0.0.1:0", "servers": [provider.entry(scopes=["notes"])]})
    sign_in(remora)
    provider.access.clear()
    assert remora.run("call", "notes__whoami").stdout.strip() == "ada"
    requests = provider.asked("/authorize") + provider.asked("/token")
    assert [form["resource"] for form in requests] == [resource] * 3


@pytest.mark.parametrize("forgotten", ["refresh", "clients", "nothing to refresh with"])
def test_a_sign_in_that_the_provider_ended_needs_a_new_one(remora, provider, forgotten):
    client = signed_in(remora, provider, refreshes=hasattr(provider, forgotten))
    provider.access.clear()
    getattr(provider, forgotten, {}).clear()
    assert "remora login notes" in text(client.call("whoami"))
    remora.wait_for("notes", "needs_login")
    sign_in(remora)
    eventually(lambda: client.ask("whoami") == "ada")


def test_a_401_is_retried_once_and_a_futile_refresh_is_not_repeated(remora, provider):
    client = signed_in(remora, provider)
    refused = []

    def refuse_calls():
        if b"tools/call" in provider.last_body:
            refused.append(provider.last_body)
            return 401, {}, {"WWW-Authenticate": 'Bearer realm="upstream"'}

    provider.answers["/mcp"] = refuse_calls
    for attempts in (2, 3):
        call = client.start_call("whoami")
        assert "refuses even a new token" in text(call.result())
        assert (len(refused), len(provider.refreshed())) == (attempts, 1)
    assert (call.status, call.response.headers["WWW-Authenticate"]) == (200, None)


def test_the_next_sign_in_adds_the_scope_that_was_lacking(remora, provider):
    client = signed_in(remora, provider)
    challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}
    provider.answers["/mcp"] = lambda: (403, {}, challenge)
    assert "wants the scope `write`; run `remora login notes`" in text(client.call("whoami"))
    del provider.answers["/mcp"]
    assert client.ask("whoami") == "ada"
    assert fields(sign_in(remora).url)["scope"] == "notes write"


def test_tokens_are_encrypted_at_rest_and_shown_nowhere(remora, provider):
    client = signed_in(remora, provider)
    [access], [refresh] = provider.access, provider.refresh
    provider.access.clear()
    echo = {"error": "invalid_request", "error_description": f"not {refresh}"}
    provider.answers["/token"] = lambda: (400, echo)
    shown = text(client.call("whoami")) + remora.run("logs", "--json").stdout + remora.log
    assert "not ***" in shown and refresh not in shown and access not in shown

    for path in filter(lambda path: path.is_file(), remora.state.rglob("*")):
        assert (
            refresh.encode() not in path.read_bytes() and access.encode() not in path.read_bytes()
        )
    assert token_file(remora).stat().st_mode & 0o077 == 0
    sealed = token_file(remora).read_bytes().partition(b"\n")[2]
    command = [program("age"), "--decrypt", "--identity", remora.state / "age.key"]
    assert (
        json.loads(subprocess.check_output(command, input=sealed))["tokens"]["refresh"] == refresh
    )


def test_a_token_does_not_follow_a_server_to_another_url(remora, provider):
    signed_in(remora, provider)
    with OAuthServer() as other:
        remora.reload({"servers": [other.entry()]})
        remora.wait_for("notes", "needs_login")
        assert not other.requests


def test_a_damaged_file_is_replaced_by_a_sign_in_but_a_newer_one_is_not(remora, provider):
    client = signed_in(remora, provider)
    path = token_file(remora)
    path.write_bytes(path.read_bytes()[:-5])
    assert "remora login notes" in text(client.call("whoami"))
    sign_in(remora)
    eventually(lambda: client.ask("whoami") == "ada")

    with Login(remora, "notes") as login:
        path.write_bytes(b"remora-oauth 2\nfrom the future")
        assert "newer Remora" in browse(login.consent()).text
    assert "newer Remora" in text(client.call("whoami"))
    assert path.read_bytes() == b"remora-oauth 2\nfrom the future"


def robot_tools(server, secret=SECRET):
    auth = {
        "type": "oauth",
        "grant": "client_credentials",
        "token_url": f"{server.url}/token",
        "client_id": "robot",
        "client_secret": secret,
        "scopes": ["read", "write"],
    }
    backend = lambda name: {"type": "rest", "url": f"{server.url}/api/{name}", "auth": auth}  # noqa: E731
    names = ["one", "two", "broken"]
    return {"tools": [{"name": n, "description": "A tool.", "backend": backend(n)} for n in names]}


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_client_credentials_need_no_person(remora, method):
    with AuthlibServer(method) as server:
        client = remora.serve(robot_tools(server)).http()
        calls = [client.start_call(name) for name in ["one", "two"] * 5]
        assert {text(call.result()) for call in calls} == {"read write"}
        assert len(server.forms) == 1 and "resource" not in server.forms[0]

        server.tokens.clear()
        assert client.ask("one") == "read write"
        assert "bad day for ***" in text(client.call("broken"))

        remora.reload(robot_tools(server, "not-the-secret"))
        assert "invalid_client" in text(client.call("one"))
