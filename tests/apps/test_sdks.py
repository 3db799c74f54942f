"""Apps on real SDKs, behind one gateway, where all use one URI for their pages."""

import json
import subprocess
import sys

import pytest

from harness import ERAS, LEGACY, WAYS_IN
from harness.apps import APPS, UI, page_of, read
from harness.paths import CLIENTS_BIN, PEERS
from harness.peers import local, remote
from harness.process import Service

SDK = [sys.executable, PEERS / "sdk2_app_server.py"]
AS_LEGACY = {"protocol_version": LEGACY[-1]}
SERVERS = ["modern", "legacy", "modern-http", "legacy-http", "sse", "fastmcp"]


@pytest.fixture(scope="module")
def served(module_remora):
    with Service([*SDK, "http"]) as service:
        servers = [
            local("modern", [*SDK, "stdio"]),
            local("legacy", [*SDK, "stdio"]) | AS_LEGACY,
            remote("modern-http", f"{service.url}/mcp"),
            remote("legacy-http", f"{service.url}/mcp") | AS_LEGACY | {"isolation": "shared"},
            remote("sse", f"{service.url}/sse") | AS_LEGACY,
            local("fastmcp", [CLIENTS_BIN / "python", PEERS / "fastmcp_app_server.py"]),
        ]
        module_remora.serve({"servers": servers})
        for name in SERVERS:
            module_remora.wait_for(name)
        yield module_remora


@pytest.mark.parametrize(("transport", "revision"), WAYS_IN)
@pytest.mark.parametrize("server", SERVERS)
def test_only_a_client_with_apps_is_left_to_the_form(gateway, server, transport, revision):
    host = gateway.connect(transport, revision, capabilities=APPS)
    plain = gateway.connect(transport, revision)
    assert host.ask(f"{server}__create", title="a bug") == "waiting for the form"
    assert plain.ask(f"{server}__create", title="a bug") == "created a bug"


@pytest.mark.parametrize("revision", ERAS)
def test_each_tool_leads_to_its_own_servers_page(gateway, revision):
    host = gateway.http(revision=revision, capabilities=APPS)
    assert host.describe()["capabilities"]["extensions"][UI] == {}
    uris = {server: page_of(host, f"{server}__create") for server in SERVERS}
    assert uris["modern"] == "ui://issues/form.html"
    assert sorted(entry["uri"] for entry in host.list("resources")) == sorted(set(uris.values()))
    for server, uri in uris.items():
        page = read(host, uri)
        assert page["uri"] == uri and ("tickets" in page["text"]) == (server == "fastmcp")
    csp = read(host, uris["legacy"])["_meta"]["ui"]["csp"]
    assert csp == {"connectDomains": ["https://issues.example"]}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("path", "tool", "pages_tool", "html"),
    [
        ("/mcp", "fastmcp__create", "confirm", "tickets"),
        ("/mcp/legacy", "create", "submit", "form"),
    ],
)
def test_the_sdks_client_hosts_an_app(gateway, mode, path, tool, pages_tool, html):
    host = [sys.executable, PEERS / "sdk_app_host.py", gateway.url + path, mode, tool, pages_tool]
    called, kind, page, submitted = json.loads(subprocess.check_output(host))
    assert (called, submitted) == ("waiting for the form", "created a bug")
    assert kind == "text/html;profile=mcp-app" and html in page
