"""Real clients sign in, given nothing but the URL, on a network that has only loopback."""

import contextlib
import json
import select
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness.admin_api import ROOT, api
from harness.browser import person
from harness.issuer import Person
from harness.peers import mock
from harness.signing_clients import Codex, FastMcp, Rmcp, Sdk1, Sdk2
from harness.site import Site
from harness.waiting import PATIENCE

# Each client's document: its host and path, and the redirect that the client uses, less the port.
DOCUMENTS = {
    Codex: ("chatgpt.com", "/oauth/codex/client.json", "http://127.0.0.1/callback"),
    FastMcp: ("client.example", "/client.json", "http://localhost/callback"),
    Rmcp: ("client.example", "/client.json", "http://127.0.0.1/callback"),
    Sdk1: ("client.example", "/client.json", "http://127.0.0.1/callback"),
    Sdk2: ("client.example", "/client.json", "http://127.0.0.1/cimd/callback"),
}


def config(oauth_server=True):
    return {"oauth_server": oauth_server, "users": [ROOT, person("ada")], "servers": [mock()]}


def echoes(client, tool="mock__echo", **options):
    return client.ask(tool, {"text": "Water the plants"}, **options) == "Water the plants"


def only_grant(remora):
    [grant] = api(remora, "GET", "users/ada/grants")["grants"]
    return grant


def refreshes(remora):
    [path] = (remora.state / "grants").iterdir()
    return len(json.loads(path.read_text())["rotation"]["replaced_at"])


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_client_registers_and_stays_signed_in_until_its_grant_is_ended(
    remora, namespace, tmp_path, kind
):
    client = kind(namespace, tmp_path, remora.serve(config()).url + "/mcp", Person("ada"))
    assert echoes(client)
    first = only_grant(remora)
    assert first["client"] == kind.name

    remora.restart()
    assert echoes(client)
    assert (len(client.sign_ins), refreshes(remora)) == (1, 0)

    api(remora, "DELETE", f"users/ada/grants/{first['id']}", expect=204)
    assert echoes(client)
    assert len(client.sign_ins) == 2 and only_grant(remora)["id"] != first["id"]


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_client_with_a_document_signs_in_to_one_server_and_refreshes(
    remora, namespace, tmp_path, kind
):
    host, path, redirect = DOCUMENTS[kind]
    namespace.add_host(host)
    with Site(remora.folder, host, 443) as site:
        document = site.publish(path, redirect_uris=[redirect])
        remora.serve(config({"private_hosts": [host]}), env=site.trust)
        client = kind(namespace, tmp_path, remora.url + "/mcp/mock", Person("ada"), document)
        assert echoes(client, "echo")
        assert site.requests == [path]

    if kind is not Sdk1:
        client.expire_token()
        assert echoes(client, "echo") and refreshes(remora) == 1
    [request] = client.sign_ins
    assert (request["client_id"], request["resource"]) == (document, client.url)


def test_the_older_sdk_refreshes_in_the_run_that_signed_in(remora, namespace, tmp_path):
    client = Sdk1(namespace, tmp_path, remora.serve(config()).url + "/mcp", Person("ada"))
    assert echoes(client, expires_midway=True)
    assert len(client.sign_ins) == 1 and refreshes(remora) == 1


def test_the_older_sdk_refreshes_a_stored_token(remora, namespace, tmp_path):
    client = Sdk1(namespace, tmp_path, remora.serve(config()).url + "/mcp", Person("ada"))
    assert echoes(client) and echoes(client, expires_midway=True)
    assert len(client.sign_ins) == 1 and refreshes(remora) == 1


def test_discovery_can_follow_a_challenge_that_came_before_the_requests_body(remora):
    """The Python clients send a head and its body apart, and use the connection again."""
    port = remora.serve(config()).daemon.port
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("POST", "/mcp", headers={"Content-Length": "2"})
        # A gateway may as well wait for the body before it answers.
        select.select([connection.sock], [], [], 1)
        connection.send(b"{}")
        challenge = connection.getresponse()
        assert challenge.status == 401 and challenge.read()
        # This connects anew if the answer had `Connection: close`.
        connection.request("GET", "/.well-known/oauth-protected-resource/mcp")
        assert connection.getresponse().status == 200


def test_a_client_has_no_network_but_loopback_and_none_of_our_environment(namespace, tmp_path):
    def output(*command):
        with namespace.start(command, tmp_path, stdout=subprocess.PIPE) as process:
            return process.stdout.read().decode().splitlines()

    assert output("env") == [f"HOME={tmp_path}", "PATH=/usr/bin:/bin"]
    assert output("readlink", "/proc/self/ns/net") != [str(Path("/proc/self/ns/net").readlink())]
    # Under the heading, there is no route.
    assert output("cat", "/proc/net/route")[1:] == []
