"""Real clients reach real servers, whatever the era and transport on either side."""

import contextlib
import json
import subprocess

import pytest

from harness import ERAS, LEGACY, LEGACY_BIN, MODERN, eventually, program
from harness.nginx import Nginx
from harness.peers import CLIENTS, SERVERS, SdkClient, local, remote

# Name: SDK, path (None for stdio), pinned revision.
UPSTREAMS = {
    "sdk1-stdio": ("sdk1", None, None),
    "sdk1-stream": ("sdk1", "/mcp", None),
    "sdk1-json": ("sdk1", "/json/mcp", None),
    "sdk1-sse": ("sdk1", "/sse", None),
    "sdk2-stdio": ("sdk2", None, None),
    "sdk2-stream": ("sdk2", "/mcp", None),
    "sdk2-json": ("sdk2", "/json/mcp", None),
    "sdk2-sse": ("sdk2", "/sse", None),
    "sdk2-legacy": ("sdk2", "/mcp", LEGACY[-1]),
    "sdk2-modern": ("sdk2", "/mcp", MODERN),
    "rmcp-stdio": ("rmcp", None, None),
    "rmcp-legacy": ("rmcp", "/mcp", LEGACY[-1]),
    "rmcp-modern": ("rmcp", "/mcp", MODERN),
}
CLIENT_ERAS = [("sdk1", LEGACY[-1]), *((sdk, era) for sdk in ("sdk2", "rmcp") for era in ERAS)]


def entry(name, urls):
    sdk, path, revision = UPSTREAMS[name]
    server = remote(name, urls[sdk] + path) if path else local(name, [*SERVERS[sdk], "stdio"])
    return server | ({"protocol_version": revision} if revision else {})


@pytest.fixture(scope="module")
def served(module_remora, sdk_urls):
    module_remora.serve({"servers": [entry(name, sdk_urls) for name in UPSTREAMS]})
    for name in UPSTREAMS:
        module_remora.wait_for(name)
    return module_remora


@pytest.fixture(scope="module")
def clients():
    with contextlib.ExitStack() as started:
        yield {sdk: started.enter_context(SdkClient(sdk)) for sdk in CLIENTS}


def check_tour(client, revision, upstream, prefix="", **target):
    calls = {"echo": ({"text": "héllo\n🐟"}, "héllo\n🐟")}
    # A server that replies in plain JSON has nowhere to put progress or a question.
    streams = not upstream.endswith("json")
    if streams:
        calls |= {"count": ({}, "counted"), "greet": ({}, "Hello, Ada")}
    report = client.take(
        target
        | {
            "modern": revision == MODERN,
            "calls": [{"name": prefix + name, "arguments": calls[name][0]} for name in calls],
            "prompt": prefix + "welcome",
        }
    )
    assert report["revision"] == revision
    assert {prefix + name for name in calls} <= set(report["tools"])
    assert report["results"] == [expected for _, expected in calls.values()]
    assert sorted(report["progress"]) == ([1, 2, 3] if streams else [])
    assert report["prompt"] == "Welcome Ada"
    assert report["resource"] == "Water the plants"


@pytest.mark.parametrize("upstream", UPSTREAMS)
@pytest.mark.parametrize(("sdk", "revision"), CLIENT_ERAS)
def test_an_sdk_client_on_http_uses_any_server(served, clients, sdk, revision, upstream):
    check_tour(clients[sdk], revision, upstream, url=f"{served.url}/mcp/{upstream}")


@pytest.mark.parametrize("upstream", UPSTREAMS)
@pytest.mark.parametrize("sdk", ["sdk1", "sdk2"])
def test_an_sdk_client_on_legacy_sse_uses_any_server(served, clients, sdk, upstream):
    check_tour(clients[sdk], LEGACY[-1], upstream, url=f"{served.url}/sse/{upstream}")


@pytest.mark.parametrize("upstream", ["sdk1-stream", "sdk1-sse", "sdk2-modern", "rmcp-stdio"])
@pytest.mark.parametrize(("sdk", "revision"), CLIENT_ERAS)
def test_an_sdk_client_on_stdio_uses_any_server(remora, sdk_urls, clients, sdk, revision, upstream):
    remora.write({"servers": [entry(upstream, sdk_urls)]})
    check_tour(clients[sdk], revision, upstream, f"{upstream}__", command=remora.command())


@pytest.mark.parametrize(("sdk", "revision"), CLIENT_ERAS)
def test_an_sdk_client_uses_the_bridge(served, clients, sdk, revision):
    command = served.command("bridge", f"{served.url}/mcp/sdk1-stream")
    check_tour(clients[sdk], revision, "sdk1-stream", command=command)


def test_status_shows_the_revision_found_for_each_server(served):
    found = {server["name"]: server["revision"] for server in served.status()["servers"]}
    for name in ("sdk1-stdio", "sdk1-stream", "sdk1-json", "sdk2-legacy", "rmcp-legacy"):
        assert found[name] == LEGACY[-1], name
    for name in ("sdk2-stdio", "sdk2-stream", "sdk2-json", "sdk2-modern", "rmcp-stdio"):
        assert found[name] == MODERN, name


def test_a_server_on_legacy_sse_is_connected_again_when_its_stream_is_cut(remora, sdk_urls):
    proxy = f"location / {{ proxy_pass {sdk_urls['sdk1']}; }}"
    with Nginx(remora.folder, proxy) as nginx:
        client = remora.serve({"servers": [remote("notes", nginx.url + "/sse")]}).http("/mcp/notes")
        assert client.ask("echo", text="before") == "before"
    assert client.call("echo", {"text": "between"})["isError"]
    with Nginx(remora.folder, proxy, port=nginx.port):
        assert eventually(lambda: client.ask("echo", text="after")) == "after"


def test_the_published_time_and_git_servers_work_in_both_eras(remora, tmp_path):
    git = [program("git"), "-C", tmp_path, "-c", "user.name=Ada", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", "Plant a tree"], check=True)
    time = local("time", [LEGACY_BIN / "mcp-server-time", "--local-timezone", "UTC"])
    remora.serve({"servers": [time, local("git", [LEGACY_BIN / "mcp-server-git"])]})
    remora.wait_for("time")
    remora.wait_for("git")

    for revision in ERAS:
        client = remora.http("/mcp", revision)
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        converted = json.loads(client.ask("time__convert_time", time="12:00", **zones))
        assert converted["target"]["datetime"].endswith("T21:00:00+09:00")
        assert client.call("time__get_current_time", {"timezone": "Mars/Olympus"})["isError"]
        assert "Plant a tree" in client.ask("git__git_log", repo_path=str(tmp_path))
        assert remora.http("/mcp/time", revision).names() == ["get_current_time", "convert_time"]
