"""The set-ups of docs/https.md and of the Compose overlay, with the real proxies."""

import contextlib
import json
import re
import socket
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from harness import LEGACY, ROOT, HttpClient, SseClient, eventually, fetch, program, proxies
from harness.browser import PASSWORD, person
from harness.peers import change_prompts, mock
from harness.process import ClosedPort
from harness.proxies import replaced
from harness.remora import Remora
from harness.tls import authority, tls_for
from harness.users import key_of

PAGE = (ROOT / "docs/https.md").read_text()
COMPOSE = ROOT / "deploy/compose"
NAME = "mcp.test"
ADA = key_of("ada")
USERS = [person("ada")]


def snippets(heading):
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n##")[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def routed(remora, snippet):
    return replaced(snippet, {"mcp.example.com": NAME, ":8090": f":{remora.daemon.port}"})


def with_certificate(remora, snippet):
    tls_for(remora, NAME)
    files = {"fullchain.pem": "cert.pem", "privkey.pem": "key.pem", "/etc/ssl/mcp": remora.folder}
    return replaced(snippet, files)


def caddy(remora, port):
    [caddyfile] = snippets("Caddy")
    return proxies.caddy(remora.folder, routed(remora, caddyfile), port)


def overlay(remora, port):
    caddyfile = (COMPOSE / "caddy/Caddyfile").read_text()
    caddyfile = replaced(caddyfile, {"remora:8090": f"127.0.0.1:{remora.daemon.port}"})
    return proxies.caddy(remora.folder, caddyfile, port, {"REMORA_DOMAIN": NAME})


def traefik(remora, port):
    static, dynamic = snippets("Traefik")
    remora.write(with_certificate(remora, routed(remora, dynamic)), "remora.toml")
    static = replaced(static, {":443": f"127.0.0.1:{port}", "/etc/traefik": remora.folder})
    return proxies.traefik(remora.folder, static, port)


def nginx(remora, port):
    [server] = snippets("nginx")
    server = replaced(server, {"listen 443": f"listen 127.0.0.1:{port}"})
    return proxies.nginx(remora.folder, with_certificate(remora, routed(remora, server)))


@pytest.fixture(scope="module", autouse=True)
def name_on_loopback():
    """A name of loopback's own would pass the check of `Host` whatever the settings say."""
    resolve = socket.getaddrinfo
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            socket,
            "getaddrinfo",
            lambda host, *rest: resolve("127.0.0.1" if host == NAME else host, *rest),
        )
        yield


def answers(url):
    with contextlib.suppress(OSError):
        return fetch(url + "/healthz").read().status == 200


@pytest.fixture(scope="module", params=[caddy, overlay, traefik, nginx])
def served(request, tmp_path_factory):
    with Remora(tmp_path_factory.mktemp("remora")) as remora:
        with ClosedPort() as reserved:
            remora.public = f"https://{NAME}:{reserved.port}"
            if request.param is overlay:
                settings = yaml.safe_load((COMPOSE / "config/remora.yaml").read_text())
                remora.env["REMORA_PUBLIC_URL"] = remora.public
            else:
                [text] = snippets("Behind a reverse proxy")
                settings = yaml.safe_load(
                    replaced(text, {"https://mcp.example.com": remora.public})
                )
            settings |= {"oauth_server": True, "log": {"level": "debug"}}
            remora.serve(settings | {"tools": [], "servers": [mock()], "users": USERS})
        with request.param(remora, reserved.port):
            eventually(lambda: answers(remora.public))
            yield remora


def test_a_call_may_be_larger_than_a_proxys_default(gateway):
    client = gateway.adopt(HttpClient(gateway.public + "/mcp/mock", key=ADA))
    assert client.ask("echo", text="hi") == "hi"
    assert client.ask("echo", text="x" * (3 << 20), times=0) == ""


def hears_of_a_change(client):
    client.listen()
    change_prompts(client)
    return eventually(lambda: client.notes("prompts/list_changed"))


@pytest.mark.parametrize(("kind", "path"), [(HttpClient, "/mcp/mock"), (SseClient, "/sse/mock")])
def test_an_event_arrives_while_its_stream_is_open(gateway, kind, path):
    assert hears_of_a_change(gateway.adopt(kind(gateway.public + path, LEGACY[-1], key=ADA)))


# Not Traefik, which now and then cuts such a stream, as the page says.
@pytest.mark.parametrize("served", [caddy, overlay, nginx], indirect=True)
def test_also_on_a_stream_that_answers_a_post(gateway):
    assert hears_of_a_change(gateway.adopt(HttpClient(gateway.public + "/mcp/mock", key=ADA)))


def test_the_console_signs_in_with_a_secure_cookie(gateway):
    form = urlencode({"username": "ada", "password": PASSWORD})
    headers = {"Origin": gateway.public, "Content-Type": "application/x-www-form-urlencoded"}
    cookie = fetch(gateway.public + "/login", form, headers=headers).read().headers["Set-Cookie"]
    assert "; Secure" in cookie
    page = fetch(gateway.public + "/connect", headers={"Cookie": cookie.split(";")[0]})
    assert page.status == 200 and f"{gateway.public}/mcp" in page.text


def test_an_http2_client_is_logged_with_its_own_address_and_not_one_that_it_claims(gateway):
    call = {"name": "count", "arguments": {}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    command = [
        *(program("curl"), "--disable", "--silent", "--fail", "--noproxy", "*", "--http2"),
        *("--cacert", gateway.folder / "trusted.pem", "--interface", "127.0.0.9"),
        *("--connect-to", "::127.0.0.1:", "--write-out", " %{http_version}"),
        *("--oauth2-bearer", ADA, "--header", "X-Forwarded-For: 127.0.0.66"),
        *("--json", json.dumps(body), gateway.public + "/mcp/mock"),
    ]
    authority().cert_pem.write_to_path(gateway.folder / "trusted.pem")
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "counted" in output and output.endswith(" 2")
    subprocess.run([word if word != ADA else "wrong" for word in command], capture_output=True)
    assert eventually(lambda: re.search(r"request refused.* client=127\.0\.0\.9 ", gateway.log))


def test_the_paths_of_a_sign_in_pass(gateway):
    challenge = fetch(gateway.public + "/mcp", {}).read().headers["WWW-Authenticate"]
    url = re.search(r'resource_metadata="(.*?)"', challenge)[1]
    assert url.startswith(f"{gateway.public}/.well-known/")
    assert fetch(url).json()["resource"] == f"{gateway.public}/mcp"
    assert fetch(url).json()["authorization_servers"] == [gateway.public]
    server = fetch(gateway.public + "/.well-known/oauth-authorization-server").json()
    assert server["issuer"] == gateway.public
    assert server["registration_endpoint"].startswith(f"{gateway.public}/oauth/")
    client = {"redirect_uris": ["http://127.0.0.1/callback"], "token_endpoint_auth_method": "none"}
    assert fetch(server["registration_endpoint"], client).json()["client_id"]
