"""Who is calling: keys, the open gateway, anonymous callers and throttling."""

import socket

import pytest

from harness import LEGACY, HttpClient, fetch
from harness.peers import mock
from harness.users import key, key_of, user

GUEST = {"anonymous": "guest", "roles": [{"name": "guest", "allow": ["mock/echo"]}]}


@pytest.fixture(scope="module")
def served(module_remora):
    keys = [
        key("laptop", expires="2999-01-01"),
        key("expired", expires="2020-01-01"),
        key("admin", scopes=["admin"]),
        key("metrics", scopes=["metrics"]),
        {"name": "ci", "key": "${CI_KEY}"},
        {"name": "unset", "key": "${NOT_SET}"},
    ]
    users = [user("ada", admin=True, keys=keys), user("bob")]
    config = {"servers": [mock()], "users": users, "trusted_proxies": ["127.0.0.1"]}
    return module_remora.serve(config, env={"CI_KEY": key_of("ci")})


def listing(gateway, key=None, path="/mcp", **headers):
    """The HTTP response to a listing."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    client = HttpClient(gateway.url + path, key=key, headers=headers)
    return client.start("tools/list").wait().response


@pytest.mark.parametrize("name", ["laptop", "ci", "bob"])
def test_a_key_is_known_by_its_hash_or_by_a_reference(gateway, name):
    assert gateway.http(key=key_of(name)).ask("mock__echo", text="hi") == "hi"
    assert listing(gateway, Authorization=f"bearer  {key_of(name)}").status == 200


@pytest.mark.parametrize(
    ("sent", "clue"),
    [
        (None, "no api key"),
        ("wrong", "unknown"),
        (key("laptop")["sha256"], "unknown"),
        (key_of("expired"), "expired"),
        ("${TOKEN}", "variable"),
        ("${NOT_SET}", "variable"),
    ],
)
def test_a_refusal_is_json_that_says_what_is_wrong(gateway, sent, clue):
    for response in (listing(gateway, sent), fetch(gateway.url + "/sse", key=sent)):
        assert (response.status, response.content_type) == (401, "application/json")
        assert clue in response.text.lower()
        assert response.headers["WWW-Authenticate"].startswith("Bearer")
        assert "resource_metadata" not in response.headers["WWW-Authenticate"]


def test_a_key_counts_only_in_its_header(gateway):
    assert listing(gateway, path=f"/mcp?access_token={key_of('bob')}").status == 401
    assert listing(gateway, Authorization=f"Basic {key_of('bob')}").status == 401
    assert listing(gateway, Authorization="Bearer ").status == 401


def test_a_stranger_cannot_tell_which_servers_exist(gateway):
    assert listing(gateway, path="/mcp/mock").text == listing(gateway, path="/mcp/nothing").text


@pytest.mark.parametrize(
    "path",
    ["oauth-protected-resource", "oauth-protected-resource/mcp", "oauth-authorization-server"],
)
def test_oauth_is_not_advertised_without_a_provider(gateway, path):
    response = fetch(f"{gateway.url}/.well-known/{path}")
    assert (response.status, response.content_type) == (404, "application/json")


def test_a_key_opens_only_its_scopes(gateway):
    for name, expected in {
        "laptop": [200, 403, 403],
        "admin": [403, 200, 403],
        "metrics": [403, 403, 200],
    }.items():
        others = [
            fetch(gateway.url + path, key=key_of(name)) for path in ("/api/status", "/metrics")
        ]
        assert [answer.status for answer in [listing(gateway, key_of(name)), *others]] == expected


def test_the_body_of_a_stranger_is_not_waited_for(gateway):
    with socket.create_connection(("127.0.0.1", gateway.daemon.port), timeout=10) as connection:
        connection.sendall(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_guessing_is_throttled_by_address_and_locks_nobody_out(gateway):
    guesser = {"X_Forwarded_For": "192.0.2.1"}
    guesses = (listing(gateway, f"guess-{number}", **guesser) for number in range(200))
    throttled = next(response for response in guesses if response.status != 401)
    assert throttled.status == 429
    assert int(throttled.headers["Retry-After"]) > 0
    assert listing(gateway, "guess", X_Forwarded_For="192.0.2.2").status == 401
    assert listing(gateway, "guess", X_Forwarded_For="192.0.2.2, 192.0.2.1").status == 429
    assert listing(gateway, key_of("bob"), X_Forwarded_For="192.0.2.2").status == 200


def test_an_untrusted_caller_cannot_choose_its_address(remora):
    remora.serve({"users": [user("ada")]})
    guesses = (listing(remora, "guess", X_Forwarded_For=f"192.0.2.{n}") for n in range(200))
    assert any(response.status == 429 for response in guesses)


def test_with_no_users_it_is_open_but_not_to_proxies_wrong_keys_or_the_api(remora):
    remora.serve({"servers": []})
    assert listing(remora).status == 200
    assert listing(remora, "wrong").status == 401
    for header in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP"):
        assert listing(remora, **{header: "192.0.2.1"}).status == 401, header
    assert fetch(remora.url + "/api/status").status == 401
    remora.reload({"public_url": "https://mcp.example.com"})
    response = listing(remora)
    assert response.status == 401
    assert "anonymous" in response.text


def test_it_is_not_open_on_an_address_that_others_can_reach(remora):
    remora.serve({"servers": []}, listen="0.0.0.0:0")
    remora.url = f"http://127.0.0.1:{remora.daemon.port}"
    assert listing(remora).status == 401


def test_losing_the_last_user_never_opens_it(remora):
    client = remora.serve({"servers": []}).http("/mcp", LEGACY[-1])
    stream = client.listen()
    remora.reload({"users": [user("ada")]})
    stream.wait()
    assert client.start("tools/list").status == 401
    remora.reload({"users": []})
    assert listing(remora).status == 401
    remora.restart()
    assert listing(remora).status == 401


def test_anonymous_callers_get_their_role_and_a_wrong_key_gets_nothing(remora):
    remora.serve(GUEST | {"servers": [mock()], "users": [user("ada", allow=["*"])]})
    for client in (remora.http(headers={"X-Forwarded-For": "192.0.2.1"}), remora.sse()):
        assert client.names() == ["mock__echo"]
        assert client.start_call("mock__count").error().code == -32602
    assert "mock__count" in remora.http(key=key_of("ada")).names()
    assert listing(remora, "wrong").status == 401
    assert fetch(remora.url + "/api/status").status == 401


def test_anonymous_callers_are_strangers_to_each_other(remora):
    remora.serve(GUEST | {"servers": [mock()], "roles": [{"name": "guest", "allow": ["*"]}]})
    first, second = (remora.http("/mcp/mock", LEGACY[-1]) for _ in range(2))
    second.set_log_level("debug")
    second.listen()
    first.ask("reply", notes=[("notifications/message", {"level": "error", "data": "Mine"})])
    second.ask("echo")
    assert second.notes("message") == []
