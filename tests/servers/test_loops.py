"""A gateway cannot be its own upstream, however it is reached. It can be another's."""

import pytest

from harness import ERAS, Remora, eventually
from harness.paths import BINARY
from harness.peers import local, mock, remote

MOCK = mock(tools=["echo"])
REFUSAL = "cannot be its own upstream"


@pytest.fixture
def other(tmp_path):
    with Remora(tmp_path) as instance:
        yield instance


def is_refused(remora, name):
    server = remora.server(name)
    return server["state"] == "failed" and REFUSAL in str(server["last_error"])


def test_the_gateway_is_refused_on_any_route_and_revision(remora):
    url = remora.serve({"servers": [MOCK]}).url
    servers = [
        remote("plain", f"{url}/mcp"),
        remote("named", url.replace("127.0.0.1", "localhost") + "/mcp"),
        remote("legacy", f"{url}/mcp") | {"protocol_version": "2025-03-26"},
        remote("sse", f"{url}/sse"),
        remote("one", f"{url}/mcp/mock"),
        remote("own", f"{url}/mcp/own"),
        remote("search", f"{url}/mcp/_search"),
        local("bridged", [BINARY, "bridge", f"{url}/mcp"]),
    ]
    remora.reload({"servers": [MOCK, *servers]})
    for server in servers:
        eventually(lambda server=server: is_refused(remora, server["name"]))
    assert remora.http().names() == ["mock__echo"]


def test_a_copy_that_serves_the_same_file_is_refused(remora):
    # A variable that servers inherit counts the copies, so that they are few if this test fails.
    script = '[ "$LC_DEPTH" != xx ] && LC_DEPTH=x$LC_DEPTH exec "$@"'
    command = ["sh", "-c", script, "-", BINARY, "--state-dir", remora.state, "serve"]
    remora.serve({"servers": [MOCK, local("copy", command)]})
    eventually(lambda: is_refused(remora, "copy"))
    assert remora.http().names() == ["mock__echo"]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_ring_of_two_gateways_is_broken(remora, other, at_once):
    for gateway in (remora, other):
        gateway.serve({"servers": [MOCK]})
    remora.write({"servers": [MOCK, remote("next", f"{other.url}/mcp")]})
    if not at_once:
        eventually(lambda: "next__mock__echo" in remora.http().names())
    other.write({"servers": [MOCK, remote("next", f"{remora.url}/mcp")]})

    def has_settled():
        names = sorted(gateway.http().names() for gateway in (remora, other))
        return names == [["mock__echo"], ["mock__echo", "next__mock__echo"]]

    eventually(lambda: has_settled() and REFUSAL in remora.log + other.log)


@pytest.mark.parametrize("revision", ERAS)
def test_gateways_can_use_each_others_servers(remora, other, revision):
    for gateway in (remora, other):
        gateway.serve({"servers": [MOCK]})
    for gateway, next in [(remora, other), (other, remora)]:
        server = remote("next", f"{next.url}/mcp/mock") | {"protocol_version": revision}
        gateway.reload({"servers": [MOCK, server]})
    for gateway in (remora, other):
        assert gateway.http().ask("next__echo", text="hi") == "hi"


def test_a_copy_that_serves_another_file_is_a_server_like_any(remora, other):
    other.write({"servers": [MOCK]})
    client = remora.serve({"servers": [local("inner", other.command("serve"))]}).http()
    assert client.ask("inner__mock__echo", text="hi") == "hi"
