"""What surrounds a declared tool's request: credentials, TLS, redirects and limits."""

import base64
import json
import socket
import ssl
import subprocess

import pytest

from harness import eventually, fetch, program, text
from harness.apis import answer, api, failure, tool
from harness.process import ClosedPort
from harness.sockets import is_connecting
from harness.waiting import PATIENCE

TOKEN = "s3cret/t0ken+value"
AUTH = {
    "bearer": {"type": "bearer", "token_env": "TOKEN"},
    "key": {"type": "api_key", "token": "${TOKEN}"},
    "header": {"type": "api_key", "header": "Authorization", "token": "Custom ${TOKEN}"},
    "param": {"type": "api_key", "param": "key", "token_env": "TOKEN"},
    "basic": {"type": "basic", "username": "ada", "token_env": "TOKEN"},
}
BASIC = base64.b64encode(f"ada:{TOKEN}".encode()).decode()


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    with ClosedPort() as closed:
        echo, quoting = rest_url + "/echo", {"X-Status": "500"}
        tools = [
            *(tool(name, echo, auth=auth) for name, auth in AUTH.items()),
            *(tool(f"quoted_{name}", echo, auth=it, headers=quoting) for name, it in AUTH.items()),
            *(tool(f"down_{name}", closed.url, auth=auth) for name, auth in AUTH.items()),
            tool("quoted_url", echo + "/${HOOK}", headers=quoting),
            tool("down_url", closed.url + "/${HOOK}"),
            tool(
                "private", echo + "/literal-hook-id", auth={"type": "private_url"}, headers=quoting
            ),
            tool("down_private", closed.url + "/literal-hook-id", auth={"type": "private_url"}),
            tool("overridden", echo, auth=AUTH["key"], headers={"X-API-Key": "$.input.key"}),
            tool(
                "redirect",
                rest_url + "/redirect?to={to}&status={status}",
                http_method="POST",
                auth=AUTH["key"],
            ),
            tool("circle", rest_url + "/circle"),
            tool("endless", rest_url + "/endless"),
            tool("slow", rest_url + "/endless?chunk=1", timeout="200ms"),
        ]
        config = {"tools": tools, "limits": {"message_size": "1MiB"}}
        yield module_remora.serve(config, env={"TOKEN": TOKEN, "HOOK": "s3cret-hook-id"})


@pytest.fixture
def received(gateway, rest_url):
    """Calls a tool, and gives its request as the API got it. The result hides the credential."""

    def call(name, /, **arguments):
        gateway.http().ask(name, **arguments)
        return fetch(rest_url + "/last-echo").json()

    return call


@pytest.mark.parametrize(
    ("name", "header", "value"),
    [
        ("bearer", "authorization", f"Bearer {TOKEN}"),
        ("key", "x-api-key", TOKEN),
        ("header", "authorization", f"Custom {TOKEN}"),
        ("basic", "authorization", f"Basic {BASIC}"),
    ],
)
def test_each_kind_of_auth_sends_its_header(received, name, header, value):
    assert received(name)["headers"][header] == value


def test_auth_beats_arguments(received):
    assert received("param", key="mine", a=1)["query"] == "a=1&key=s3cret%2Ft0ken%2Bvalue"
    assert received("overridden", key="mine")["headers"]["x-api-key"] == TOKEN


def test_no_failure_shows_a_secret(gateway):
    client = gateway.http()
    names = [*AUTH, "url"]
    down = [failure(client, f"down_{name}") for name in [*names, "private"]]
    quoted = [failure(client, name) for name in [*(f"quoted_{it}" for it in names), "private"]]
    assert all("could not connect" in failed["error"] for failed in down)
    assert all("***" in failed["body"] for failed in quoted)
    shown = json.dumps([down, quoted, gateway.status()]) + gateway.log
    for secret in ("s3cret", BASIC, "literal-hook-id"):
        assert secret not in shown


def test_each_user_calls_with_their_own_credential(remora, rest_url):
    def user(name, **more):
        return {
            "name": name,
            "allow": ["*"],
            "keys": [{"name": "k", "key": f"{name}-key-0123456789abcdef"}],
            **more,
        }

    users = [user(name, secrets={"token": f"{name}-token"}) for name in ("ada", "bob")]
    own = tool("own", rest_url + "/echo", auth={"type": "bearer", "token": "${user:token}"})
    remora.serve({"tools": [own], "users": [*users, user("eve")]})
    for name in ("ada", "bob"):
        seen = answer(remora.http(key=f"{name}-key-0123456789abcdef"), "own")
        assert seen["headers"]["authorization"] == f"Bearer {name}-token"
    assert remora.http(key="eve-key-0123456789abcdef").names() == []


@pytest.mark.parametrize(
    ("status", "method", "body"),
    [(301, "POST", '{"a":1}'), (302, "GET", ""), (303, "GET", ""), (307, "POST", '{"a":1}')],
)
def test_a_redirect_within_the_origin_is_followed(received, status, method, body):
    seen = received("redirect", to="/echo/there", status=status, a=1)
    assert (seen["path"], seen["method"], seen["body"]) == ("/echo/there", method, body)
    assert seen["headers"]["x-api-key"] == TOKEN


def test_a_redirect_to_another_origin_or_in_a_circle_is_refused(gateway, rest_url):
    client, before = gateway.http(), fetch(rest_url + "/echoes").json()
    other_name = rest_url.replace("127.0.0.1", "localhost")
    for to in (other_name, other_name.removeprefix("http:"), rest_url.replace("http", "https")):
        assert "another origin" in failure(client, "redirect", to=to + "/echo")["error"]
    assert fetch(rest_url + "/echoes").json() == before
    assert "more than 5 times" in failure(client, "circle")["error"]


def test_an_answer_is_bounded_in_size_and_time(gateway):
    client = gateway.http()
    assert "limits.message_size" in failure(client, "endless", chunk=300_000)["error"]
    assert "200ms" in failure(client, "slow")["error"]
    assert answer(client, "bearer")["path"] == "/echo"


def test_a_private_ca_and_a_client_certificate(remora, certificates):
    own = {"ssl_certfile": certificates.server, "ssl_keyfile": certificates.server_key}
    demands = {"ssl_ca_certs": certificates.ca, "ssl_cert_reqs": int(ssl.CERT_REQUIRED)}
    with api("rest", **own, **demands) as server:
        url = server.url + "/echo"
        trust = {"ca_file": certificates.ca}
        proof = {"cert_file": certificates.client, "key_file": certificates.client_key}
        tools = [
            tool("mutual", url, tls=trust | proof),
            tool("insecure", url, tls={"insecure": True} | proof),
            tool("untrusting", url, tls=proof),
            tool("unproven", url, tls=trust),
            tool("misnamed", url.replace("127.0.0.1", "localhost"), tls=trust | proof),
        ]
        client = remora.serve({"tools": tools}).http()
        assert answer(client, "mutual")["path"] == answer(client, "insecure")["path"] == "/echo"
        assert "set tls.ca_file" in failure(client, "untrusting")["error"]
        assert "not valid for name" in failure(client, "misnamed")["error"]
        assert "status" not in failure(client, "unproven")


def test_a_self_signed_certificate_can_be_trusted(remora, certificates, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=nas -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    with api("rest", ssl_certfile=certificate, ssl_keyfile=key) as server:
        url = server.url + "/echo"
        tools = [
            tool("pinned", url, tls={"ca_file": certificate}),
            tool("other", url, tls={"ca_file": certificates.ca}),
            tool("misnamed", url.replace("127.0.0.1", "localhost"), tls={"ca_file": certificate}),
        ]
        client = remora.serve({"tools": tools}).http()
        assert answer(client, "pinned")["path"] == "/echo"
        assert "tls.ca_file" in failure(client, "other")["error"]
        assert "not valid for name" in failure(client, "misnamed")["error"]


def test_a_connection_is_used_again_until_either_side_is_done_with_it(remora):
    def exchange(accept, answer):
        call = client.start_call("plain")
        connection = accept()
        connection.settimeout(PATIENCE)
        assert connection.recv(4096).startswith(b"GET /a?b=c HTTP/1.1\r\n")
        connection.sendall(b"HTTP/1.1 200 OK\r\n" + answer)
        assert text(call.result()) == "hi"
        return connection

    sized = b"Content-Length: 2\r\n\r\nhi"
    chunked = b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a?b=c"
        client = remora.serve({"tools": [tool("plain", url)]}).http()
        with exchange(lambda: listener.accept()[0], sized) as first:
            exchange(lambda: first, chunked)
            exchange(lambda: first, sized)
            first.shutdown(socket.SHUT_WR)
            assert first.recv(1) == b""
        with exchange(lambda: listener.accept()[0], sized) as second:
            assert second.recv(1) == b"", "an idle connection is closed"


def test_a_call_to_a_server_that_accepts_no_more_takes_the_connection_that_comes_free(remora):
    def answer_on(connection):
        assert connection.recv(4096).startswith(b"GET / ")
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        listener.settimeout(PATIENCE)
        address = listener.getsockname()
        client = remora.serve({"tools": [tool("plain", f"http://127.0.0.1:{address[1]}")]}).http()
        first = client.start_call("plain")
        # The second socket fills the queue, so that the next attempt gets no reply.
        with listener.accept()[0] as only, socket.create_connection(address):
            only.settimeout(PATIENCE)
            second = client.start_call("plain")
            eventually(lambda: is_connecting(address[1]))
            answer_on(only)
            answer_on(only)
            assert text(first.result()) == text(second.result()) == "hi"


def test_a_proxy_carries_what_is_not_on_loopback(remora, closed_port):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        proxy = f"http://ada:pass@127.0.0.1:{listener.getsockname()[1]}"
        env = {"HTTP_PROXY": proxy, "http_proxy": proxy, "NO_PROXY": "", "no_proxy": ""}
        tools = [tool("far", "http://under_score.invalid/a"), tool("near", closed_port.url)]
        client = remora.serve({"tools": tools}, env=env).http()
        assert "could not connect" in failure(client, "near")["error"]
        call = client.start_call("far")
        with listener.accept()[0] as connection:
            request = connection.recv(4096).decode()
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")
    assert request.startswith("GET http://under_score.invalid/a HTTP/1.1")
    assert "proxy-authorization: Basic YWRhOnBhc3M=" in request
    assert text(call.result()) == "hi"
